"""Keeps the cached answers of the user's function apart for the two sides of `--against git:REF`.

Both sides may have the same code and the same `version`, such as `${GIT_SHA}`, and differ only in a file that
the code reads. If they shared answers, that change would be compared with itself.
"""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from evalrun.calls.function_client import CacheScope
from evalrun.core.export import CommitExport
from evalrun.core.files import portable_key
from evalrun.core.user_code.earlier_code import EarlierCode
from evalrun.engine.merge_base.earlier_config import read_text_or_empty
from evalrun.engine.merge_base.shared_environment import ComparedPlan, code_files

_PART_OF_A_PATH = re.compile(r"""(?<=["'/])[^"'/\n]+(?=["'/])""")  # in a string of Python code


def keep_answers_apart(
    earlier: ComparedPlan, current: ComparedPlan, export: CommitExport, code: EarlierCode
) -> None:
    """Limit which cached answers of the user's function each side may use.

    The earlier side shares them only with other runs of its commit. The current side shares them with plain
    runs, unless the change edits a file that the function might read: a plain run may have come before that
    edit.
    """

    def found_its_files() -> bool:
        # A later command that reused these answers would not call the code, and so would miss the fault.
        return not (code.refused_file() or code.missing_ignored_path())

    folder = export.working_tree_path(earlier.config.source.folder.resolve())
    earlier.caller.set_function_scope(
        CacheScope(f"{export.commit.id} {portable_key(folder)}", found_its_files)
    )
    if current.caller.caches_a_function and (edits := _unseen_edits(current, export)):
        place = portable_key(current.config.source.folder)
        current.caller.set_function_scope(CacheScope(json.dumps([place, export.commit.id, edits])))


def _unseen_edits(current: ComparedPlan, export: CommitExport) -> dict[str, str | None]:
    """Return a hash of each changed file but the classifier's code and the dataset, which the keys cover.

    The config and its schema count too, since the function may read them, as through `evalrun.load`. A file
    that git does not track yet counts only if the code names it or its folder: most are reports or logs.
    """
    dataset = current.config.source.folder / (current.config.dataset.path or "")
    code = code_files(current)
    seen = {export.repository_path(path.resolve()) for path in (dataset, *code)}
    named = {name for file in code for name in _PART_OF_A_PATH.findall(read_text_or_empty(file))}
    mentioned = {name for name in export.changed if not named.isdisjoint(name.split("/"))}
    edited = (export.changed_in_git | mentioned) - seen
    return {name: _hash(export.commit.root / name) for name in sorted(edited)}


def _hash(path: Path) -> str | None:
    """Return a hash of a file's content, or None if the file was deleted."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
