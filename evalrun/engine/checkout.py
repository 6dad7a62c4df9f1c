"""The git commit that a run is made from."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from evalrun.records import Checkout

TIMEOUT = 10  # seconds
# It takes no lock, which could trip the user's own git command, and starts no file monitor.
_GIT = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false"]
_STATUS = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=normal", "-z"]
_COMMIT = "# branch.oid "
_UNTRACKED = "? "


def checkout_of(folder: Path, inputs: Iterable[Path]) -> Checkout | None:
    """None outside a repository, before its first commit, or where git gives no answer.

    An untracked file makes the tree dirty only if it is among the run's `inputs`, since reports lie around.
    """
    folder = folder.resolve()
    root = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)
    if root is None:
        return None
    entries = _status(root)
    commits = [entry.removeprefix(_COMMIT) for entry in entries if entry.startswith(_COMMIT)]
    if not commits or commits[0] == "(initial)":
        return None
    if any(not entry.startswith(("#", _UNTRACKED)) for entry in entries):
        return Checkout(commits[0], dirty=True)
    untracked = {root / entry.removeprefix(_UNTRACKED) for entry in entries if entry.startswith(_UNTRACKED)}
    paths = (path.resolve() for path in inputs)
    return Checkout(commits[0], dirty=any(not untracked.isdisjoint([path, *path.parents]) for path in paths))


def _status(root: Path) -> list[str]:
    try:
        done = subprocess.run(
            [*_GIT, *_STATUS],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=TIMEOUT,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [os.fsdecode(entry) for entry in done.stdout.split(b"\0") if entry]
