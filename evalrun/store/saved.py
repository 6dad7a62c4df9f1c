"""Every run is saved in the private folder, and named by its id, `last`, or a file's path."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from evalrun.core.errors import UsageError, listing
from evalrun.core.files import home, home_file, write_atomic
from evalrun.store import reading, writing
from evalrun.verdict.run import Run, Summary

_BEGUN = "begun"


def new_id() -> str:
    """Ids sort by time, within a second too."""
    now = time.time()
    second = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    fraction = int(now % 1 * 0x10000)
    return f"{second}-{fraction:04x}{os.urandom(1).hex()}"


def note_begun() -> None:
    """Until a run is saved, `last` must not mean the one before. An empty file fits even on a full disk."""
    with suppress(OSError):
        home_file(_BEGUN).touch()


def save(run: Run) -> None:
    write_atomic(home_file("runs", f"{run.id}.json"), writing.encode(run))
    (home() / _BEGUN).unlink(missing_ok=True)


def _paths() -> list[Path]:
    return sorted(home().glob("runs/*.json"), reverse=True)


def summaries() -> Iterator[Summary]:
    """The saved runs without their examples, newest first."""
    return filter(None, map(reading.read_summary, _paths()))


def locate(name: str, wanted: Callable[[Summary], bool] | None = None) -> Path:
    """`wanted` narrows what `last` may mean."""
    last = re.fullmatch(r"last(?:~(\d{1,9}))?", name)
    if last:
        return _counting_back(name, int(last[1] or 0), wanted)
    if os.path.exists(name):
        return Path(name)
    return _by_id(name)


def _counting_back(name: str, steps: int, wanted: Callable[[Summary], bool] | None) -> Path:
    def fits(path: Path) -> bool:
        if wanted is None:
            return True
        summary = reading.read_summary(path)
        return summary is not None and wanted(summary)

    found = next(islice(filter(fits, _paths()), steps, None), None)
    if found and not steps and wanted is None and (home() / _BEGUN).exists():
        raise UsageError(
            f"'{name}': the latest run is still going, or ended without being saved, so it has no verdict. "
            f"The one before it is {found.stem}."
        )
    if found:
        return found
    kind = "complete, unsampled run of this config and split, with no failed comparison," if wanted else "run"
    raise UsageError(
        f"'{name}': no such {kind} is saved in {home()}. Run the config first, or name a run file."
    )


def _by_id(name: str) -> Path:
    """By the start of an id, or by its last part."""
    matches = [path for path in _paths() if path.stem.startswith(name) or path.stem.endswith(f"-{name}")]
    if not name or not matches:
        raise UsageError(f"'{name}' is neither a file nor a saved run. `evalrun runs` lists them.")
    if len(matches) > 1:
        ids = listing((path.stem for path in matches), 4)
        raise UsageError(f"'{name}' could be several runs: {ids}. Name one.")
    return matches[0]
