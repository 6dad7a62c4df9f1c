"""A real git repository in a test's project."""

import shutil
import subprocess

from support.project import need

IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]


class Repository:
    def __init__(self, project, folder=None):
        need(shutil.which("git"), "git")
        self.project = project
        self.folder = folder or project.folder
        self.folder.mkdir(exist_ok=True)
        self.git("init", "--initial-branch=main")
        (self.folder / ".gitignore").write_text("out.json\n__pycache__/\n")

    def git(self, *arguments):
        command = ["git", *IDENTITY, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=self.project.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def commit(self):
        """Commits everything, and returns the short id."""
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=A change")
        return self.git("rev-parse", "HEAD")[:7]

    def branch(self, name, start="main"):
        self.git("switch", "--create", name, start)

    def merge(self, name):
        """Into main. A conflict fails the test."""
        self.git("switch", "main")
        self.git("merge", "--no-ff", "--no-edit", name)

    def state(self):
        """Every file of the working tree and of `.git`, but for those that a run is meant to write."""
        files = (path for path in self.folder.rglob("*") if path.is_file())
        own = {".evalrun", "out.json", "__pycache__"}
        return {
            path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files if own.isdisjoint(path.parts)
        }
