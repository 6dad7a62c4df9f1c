"""Exports a git commit to a temporary folder, and finds how the working tree differs from it."""

import filecmp
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from evalrun.core import git
from evalrun.core.errors import UsageError
from evalrun.core.files import MAX_CONFIG_BYTES, display_path
from evalrun.core.git import Commit

_in_use: "weakref.WeakValueDictionary[tuple[Commit, object], CommitExport]" = weakref.WeakValueDictionary()


@contextmanager
def export_commit(commit: Commit, command: object) -> Iterator["CommitExport"]:
    """Check a commit's files out into a temporary folder, for the duration of a `with` block.

    `command` is any object that identifies the running command. Blocks that pass the same one share a folder,
    which is deleted when the last of them ends. Another command gets a new folder, because the working tree
    may have changed in between.
    """
    export = _in_use.get((commit, command))
    if export is None:
        export = _in_use[commit, command] = CommitExport(commit)
    export.users += 1
    try:
        yield export
    finally:
        export.users -= 1
        if not export.users:
            _in_use.pop((commit, command), None)
            export.delete()


class CommitExport:
    """A commit's files, checked out into a temporary folder.

    The repository's absolute path is repeated inside that folder, so a relative path with `..` in it cannot
    lead out to real files. `files` and the other sets of names hold paths from the repository's root, with
    forward slashes.
    """

    def __init__(self, commit: Commit) -> None:
        self.commit = commit
        self.scratch = Path(tempfile.mkdtemp(prefix="evalrun-")).resolve()
        self.users = 0
        self.delete = weakref.finalize(self, shutil.rmtree, self.scratch, ignore_errors=True)
        self._top = self.scratch / "files"
        self.root = self.exported_path(commit.root)
        self.files: set[str] = set()
        try:
            self._write(commit)
        except git.GitError as error:
            self.delete()
            raise UsageError(
                f"{commit.short} cannot be checked out ({error}). "
                "Fetch what this clone lacks of it, such as a submodule's history or the files in Git LFS."
            ) from None

    def _write(self, commit: Commit) -> None:
        """Write a commit's files to the temporary folder, with those of each submodule that is fetched."""
        commit.write_to(self.exported_path(commit.root), self.scratch / "index")
        inside = commit.root.relative_to(self.commit.root)
        for name, entry in commit.entries().items():
            if entry.mode != git.SUBMODULE:
                self.files.add((inside / name).as_posix())
            elif (commit.root / name / ".git").exists():
                # A submodule that was never fetched stays empty, as it would in a fresh clone.
                self._write(Commit(commit.root / name, entry.id))
            if entry.mode == git.LINK:
                self._redirect(self.exported_path(commit.root / name))

    def _redirect(self, link: Path) -> None:
        """Correct a symbolic link in the temporary copy of the commit, so that it still works there.

        A link into the repository is pointed at the commit's copy of its target. Any other link is pointed at
        its real target.
        """
        if link.is_symlink():
            target = Path(os.path.normpath(self.working_tree_path(link).parent / link.readlink()))
            link.unlink()
            link.symlink_to(self.exported_path(target) if target.is_relative_to(self.commit.root) else target)

    def exported_path(self, path: Path) -> Path:
        """Return where an absolute path in the working tree lies in the temporary copy of the commit."""
        return self._top / path.relative_to(path.anchor)

    def working_tree_path(self, exported: Path) -> Path:
        """Return the working-tree path that matches a path in the temporary copy of the commit."""
        return self.commit.root.anchor / exported.relative_to(self._top)

    def contains(self, path: Path) -> bool:
        """Whether a path is inside the temporary copy of the commit, once its links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(self._top)

    def repository_path(self, path: Path) -> str | None:
        """Return a working-tree path relative to the repository's root, or None if it is outside."""
        root = self.commit.root
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else None

    def link_untracked(self, path: Path) -> None:
        """Make an untracked file or folder of the working tree appear in the commit's temporary copy.

        `path` is in that copy. If nothing is there, it becomes a symbolic link to the working tree's version.
        This lets the earlier commit use an untracked dataset or `.env` file.
        """
        exported = Path(os.path.realpath(path))
        if not self.contains(exported) or os.path.lexists(exported):
            return
        original = self.working_tree_path(exported)
        if os.path.exists(original) and self.repository_path(original) not in self._tracked:
            exported.parent.mkdir(parents=True, exist_ok=True)
            exported.symlink_to(original, target_is_directory=original.is_dir())

    def with_git_paths(self, message: str) -> str:
        """Rewrite the temporary paths in a message in git's notation, such as `3fa9c1d:evalrun.yaml`."""
        for root in dict.fromkeys([str(self.root), display_path(self.root)]):
            message = message.replace(root + os.sep, f"{self.commit.short}:")
        return message.replace(str(self._top), "")

    @cached_property
    def _tracked(self) -> set[str]:
        return git.tracked_files(self.commit.root)

    @cached_property
    def working_tree_files(self) -> set[str]:
        """The files in the working tree that git tracks, and the new files that it does not ignore."""
        scratch = f"{self.repository_path(self.scratch)}/"  # TMPDIR may be in the working tree
        return self._tracked | {
            name for name in git.untracked_files(self.commit.root) if not name.startswith(scratch)
        }

    def has_changed(self, name: str) -> bool:
        """Whether a file was added, deleted or edited since the commit.

        The files are compared directly, because `git diff` would write to the user's index.
        """
        return not have_same_content(self.root / name, self.commit.root / name)

    @cached_property
    def changed(self) -> set[str]:
        """The files that were added, deleted or edited since the commit."""
        return set(filter(self.has_changed, self.files | self.working_tree_files))

    @cached_property
    def changed_in_git(self) -> set[str]:
        """The changed files, apart from new ones that git does not track yet."""
        return self.changed & (self.files | self._tracked)

    @cached_property
    def edited(self) -> list[str]:
        """The changed files that exist both in the commit and in the working tree."""
        return sorted(name for name in self.changed & self.files if (self.commit.root / name).is_file())


def have_same_content(one: Path, other: Path) -> bool:
    """Whether two files are equal, ignoring CRLF line endings. Two missing files count as equal."""
    if not (os.path.isfile(one) and os.path.isfile(other)):
        return os.path.isfile(one) == os.path.isfile(other)
    with suppress(OSError):
        if filecmp.cmp(one, other, shallow=False):
            return True
        if max(one.stat().st_size, other.stat().st_size) <= MAX_CONFIG_BYTES:
            return one.read_bytes().replace(b"\r\n", b"\n") == other.read_bytes().replace(b"\r\n", b"\n")
    return False
