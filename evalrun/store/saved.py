"""Every run is saved in the private folder, and named by its id, `last`, or a file's path."""

import os
import re
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from evalrun.core.errors import UsageError, listing
from evalrun.core.files import home, home_file, write_atomic
from evalrun.records import Run
from evalrun.store import file


def new_id() -> str:
    """Ids sort by time, within a second too."""
    now = time.time()
    second = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    return f"{second}-{int(now % 1 * 0x10000):04x}{os.urandom(1).hex()}"


def save(run: Run) -> None:
    write_atomic(home_file("runs", f"{run.id}.json"), file.encode(run))


def _paths() -> list[Path]:
    return sorted(home().glob("runs/*.json"), reverse=True)


def summaries() -> Iterator[Run]:
    """The saved runs without their examples, newest first."""
    return filter(None, map(file.read_summary, _paths()))


def locate(name: str, wanted: Callable[[Run], bool] | None = None) -> Path:
    """`wanted` narrows what `last` may mean."""
    if back := re.fullmatch(r"last(?:~(\d{1,9}))?", name):
        paths = (
            path for path in _paths() if not wanted or ((run := file.read_summary(path)) and wanted(run))
        )
        if found := next(islice(paths, int(back[1] or 0), None), None):
            return found
        kind = "complete, unsampled run of this config and split" if wanted else "run"
        raise UsageError(
            f"'{name}': no such {kind} is saved in {home()}. Run the config first, or name a run file."
        )
    if os.path.exists(name):
        return Path(name)
    matches = [
        path for path in _paths() if name and (path.stem.startswith(name) or path.stem.endswith(f"-{name}"))
    ]
    if len(matches) > 1:
        raise UsageError(
            f"'{name}' could be several runs: {listing((path.stem for path in matches), 4)}. Name one."
        )
    if not matches:
        raise UsageError(f"'{name}' is neither a file nor a saved run. `evalrun runs` lists them.")
    return matches[0]
