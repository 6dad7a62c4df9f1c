"""Checks that the current side of `--against git:REF` runs the working tree's code, and not another copy."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from evalrun.core.errors import UsageError
from evalrun.core.export import CommitExport, have_same_content
from evalrun.core.files import display_path
from evalrun.core.user_code.earlier_code import EarlierCode
from evalrun.core.user_code.earlier_imports import LIBRARY_FOLDERS
from evalrun.core.user_code.modules import find_module
from evalrun.engine.merge_base.shared_environment import ComparedPlan, code_files, runs_user_code


def check_working_tree_code(current: ComparedPlan, export: CommitExport, code: EarlierCode) -> None:
    """Raise `UsageError` if the user's classifier would be imported from outside the working tree.

    That could be an outdated copy in site-packages, or another checkout of the project. The run would then
    pass without testing the change.
    """
    if not runs_user_code(current):
        return
    installed = _in_use(code.installed_files, current.config.source.folder)
    if name := _edit_missing_from(installed, export) or _addition_missing_from(installed, export):
        file = export.commit.root / name
        # setuptools installs whatever an earlier build left in `build`, even a file since deleted.
        fix = "Install" if file.exists() else "Delete any `build` folder and install"
        raise UsageError(
            f"{display_path(file)}: the installed copy differs, so this run would not test your change. "
            f"{fix} the package again, or with `pip install -e`."
        )
    for file in (file.resolve() for file in code_files(current)):
        if str(file) not in code.installed_files and (other := _other_checkout(file, export)):
            raise UsageError(
                f"{file.relative_to(other).as_posix()} would be imported from {other}, which is another "
                "checkout, so this run would not test your change. "
                "Install the package from this one, or put its folder first in PYTHONPATH."
            )


def _in_use(installed: dict[str, str], config_folder: Path) -> dict[str, str]:
    """Return those of the project's `installed` files, its copies in site-packages, that Python would import.

    A package is left out if Python finds another of the same name first, such as one beside the config.
    """
    packages: dict[str, dict[str, str]] = {}
    for copy, inside in installed.items():
        packages.setdefault(re.split("[/.]", inside)[0], {})[copy] = inside
    used: dict[str, str] = {}
    for name, copies in packages.items():
        module = find_module(name, [str(config_folder)]) if name else None
        places = [Path(one).resolve() for one in (module.file, *module.folders) if one] if module else []
        if any(Path(copy).is_relative_to(place) for copy in copies for place in places):
            used |= copies
    return used


def _edit_missing_from(installed: dict[str, str], export: CommitExport) -> str | None:
    """Return a project file whose copy in site-packages differs from the working tree's, or None.

    Such a file shows that the installed package is out of date. Python modules are checked, and so is any
    other file that has been edited or deleted since the merge base.
    """
    root = export.commit.root
    by_name = defaultdict(list)
    for name in sorted(export.files):
        file = PurePosixPath(name)
        # A build may write the release's number into a module such as `_version.py`.
        if name in export.changed or (file.suffix == ".py" and "version" not in file.stem):
            by_name[file.name].append(name)
    for copy, inside in installed.items():
        names = _ending_in(inside, by_name[PurePosixPath(inside).name])
        if not names:
            continue
        # A file that looks deleted may have moved, such as into `src`.
        sources = [one for one in names if (root / one).is_file()] or _ending_in(
            inside, export.working_tree_files
        )
        if not any(have_same_content(Path(copy), root / source) for source in sources):
            return names[0]
    return None


def _addition_missing_from(installed: dict[str, str], export: CommitExport) -> str | None:
    """Return a file that was added since the merge base and is missing from the installed package, or None.

    Such a file shows that the package is out of date, since code may load a whole folder of prompts or
    plugins. It counts only if another file with the same suffix in its folder is installed.
    """
    folders: dict[PurePosixPath, set[str]] = {}
    for inside in map(PurePosixPath, installed.values()):
        folders.setdefault(inside.parent, set()).add(inside.name)
    for new in map(PurePosixPath, sorted(export.changed - export.files)):
        for start in range(len(new.parts) - 1):
            beside = folders.get(PurePosixPath(*new.parts[start:-1]), set())
            of_its_kind = (new.with_name(one) for one in beside if PurePosixPath(one).suffix == new.suffix)
            if new.name not in beside and any(str(one) in export.files for one in of_its_kind):
                return str(new)
    return None


def _ending_in(ending: str, names: list[str] | set[str]) -> list[str]:
    """Return the paths whose last components equal `ending`."""
    return [name for name in names if f"/{name}".endswith(f"/{ending}")]


def _other_checkout(file: Path, export: CommitExport) -> Path | None:
    """Return the root of another checkout of this project, if the imported module `file` lies in one.

    Returns None otherwise. A git worktree that shares the main checkout's editable install imports from the
    wrong one in this way. So can a clone inside a container whose image has its own copy of the project.
    """
    own = export.files | export.working_tree_files
    if export.repository_path(file) in own or not LIBRARY_FOLDERS.isdisjoint(file.parts):
        return None
    root = export.commit.root
    for folder in reversed(file.parents):
        name = file.relative_to(folder).as_posix()
        if name in own and (root / name).resolve() != file and not (folder / "__init__.py").exists():
            return folder
    return None
