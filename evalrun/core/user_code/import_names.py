"""Gives the file of a Pydantic model the module name that the user's application would give it.

A file that is run twice defines each of its classes twice, and `isinstance` tells the two apart. Under one
name there is one copy, whether the application imports the file before evalrun does or after.
"""

import importlib
import os
import sys
from pathlib import Path

from evalrun.core.user_code import guest, loading
from evalrun.core.user_code.loading import CodeReference
from evalrun.core.user_code.modules import find_module


@loading.delegate_to_host
def within_package(reference: CodeReference, folder: Path) -> tuple[CodeReference, Path]:
    """Turn `app/models.py:Ticket` into `app.models:Ticket` if `app` is a package, so relative imports work.

    Returns the reference with the folder that it starts from. Any other reference is unchanged.
    """
    if file := _named_file(reference, folder):
        root = next(one for one in file.parents if not _is_a_package(one))
        name = _dotted_name(file, root)
        if root != file.parent and _would_import(name, [str(root)], file):
            return f"{name}:{str(reference).rpartition(':')[2]}", root
    return reference, folder


def share_with_the_application(reference: CodeReference, folder: Path) -> None:
    """Register a file that has been run under each name that a folder on Python's path gives it.

    With `/project` on the path, `/project/src/models.py` is `src.models`, although `src` is not a package.
    """
    file = _named_file(reference, folder)
    module = guest.already_imported(file) if file else None
    if file is None or module is None:
        return
    entries = {Path(entry).resolve() for entry in sys.path}
    for root in file.parents:
        name = _dotted_name(file, root)
        package, _, last = name.rpartition(".")
        if package and root in entries and _would_import(name, [], file) and name not in sys.modules:
            setattr(importlib.import_module(package), last, module)
            sys.modules[name] = module
        if _is_a_package(root):  # Importing that would run the user's code.
            return


def _named_file(reference: CodeReference, folder: Path) -> Path | None:
    """Return the file in a reference such as `file.py:name`, or None if it names no file that exists."""
    where = reference.rpartition(":")[0] if isinstance(reference, str) else ""
    is_file = where.endswith(".py") and os.path.isfile(folder / where)
    return (folder / where).resolve() if is_file else None


def _is_a_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").exists()


def _dotted_name(file: Path, root: Path) -> str:
    return ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _would_import(name: str, folders: list[str], file: Path) -> bool:
    """Whether `import name` gives this very file, with these folders added to Python's path."""
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names or not all(map(str.isidentifier, name.split("."))):
        return False
    if top in sys.modules:
        places = getattr(sys.modules[top], "__path__", ())
        return any(file.is_relative_to(Path(place).resolve()) for place in places)
    module = find_module(name, [folder for folder in folders if folder not in sys.path])
    return module is not None and module.file is not None and module.file.resolve() == file
