"""File helpers: reading with a size limit, writing atomically, and evalrun's private folder."""

import codecs
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, TextIO

import webencodings

from evalrun.core.errors import UsageError
from evalrun.core.jsontext import digest

MAX_DATASET_BYTES = 500_000_000
MAX_CONFIG_BYTES = 20_000_000


def display_path(path: Path) -> str:
    """Return a path for a message: relative to the current folder if it is inside, or else as given."""
    full = Path(os.path.abspath(path))
    here = Path.cwd()
    if full.is_relative_to(here):
        return str(full.relative_to(here))
    return str(path)


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a file. Raises `UsageError` if it cannot be read, or has more than `limit` bytes."""
    try:
        data = _read_within(path, limit)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UsageError(f"{display_path(path)}: cannot be read ({reason}). Check the path.") from None
    if data is None:
        raise UsageError(
            f"{display_path(path)}: larger than the limit of {limit // 1_000_000} MB. Split the file."
        )
    return data


def _read_within(path: Path, limit: int) -> bytes | None:
    """Read a file, or return None if it has more than `limit` bytes."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            return None
        # `read(limit)` allocates the whole limit, so it is used only for a pipe or device, whose size is
        # unknown.
        data = file.read() if path.is_file() else file.read(limit + 1)
    return data if len(data) <= limit else None


def decode(data: bytes, encoding: str = "utf-8", errors: str = "strict") -> str:
    """Decode text by its byte-order mark, or else as `encoding`. Raises `UnicodeError` on a bad byte."""
    text: str
    text, _ = webencodings.decode(data, webencodings.Encoding(encoding, codecs.lookup(encoding)), errors)
    return text


def text_before_error(error: UnicodeDecodeError) -> str:
    """Return the text that was decoded before the first bad byte, to find that byte's line."""
    return error.object[: error.start].decode(error.encoding.replace("charmap", "latin-1"), "replace")


def read_text(path: Path) -> str:
    """Read a config, prompt or schema file, with its line endings normalized. Raises `UsageError`."""
    try:
        return decode(read_bytes(path, MAX_CONFIG_BYTES)).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = text_before_error(error).count("\n") + 1
        raise UsageError(f"{display_path(path)}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def open_for_text(file: Path | int, mode: Literal["w", "a", "x"]) -> TextIO:
    """Open a path or file descriptor for writing UTF-8, with no translation of line endings."""
    # A lone surrogate has no UTF-8 form; its backslash escape is also valid JSON.
    return open(file, mode, encoding="utf-8", errors="backslashreplace", newline="")


def write_atomic(path: Path, chunks: Iterable[str]) -> None:
    """Write a temporary file and rename it into place, so that no reader sees a half-written file."""
    with replacing(path) as draft, open_for_text(draft, "w") as file:
        file.writelines(chunks)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give the path of a temporary file to write, which replaces `path` if the block raises no error."""
    path = path.resolve()  # Write to a symbolic link's target, and keep the link.
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def home() -> Path:
    """Return the private folder, which holds the cache and saved runs: `$EVALRUN_HOME` or `.evalrun`."""
    return Path(os.environ.get("EVALRUN_HOME") or ".evalrun")


def portable_key(path: Path) -> str:
    """Return a hash of a file's path that is the same wherever the project is checked out."""
    with contextlib.suppress(ValueError):  # on another Windows drive
        path = Path(os.path.relpath(path.resolve(), home().resolve()))
    return digest(path.as_posix())


def home_file(*parts: str) -> Path:
    """Return a path inside evalrun's private folder, usually `.evalrun`.

    The folder and its `.gitignore` are created if needed.
    """
    path = home().joinpath(*parts)
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    gitignore = home() / ".gitignore"
    if not gitignore.exists():
        write_atomic(gitignore, ["*\n"])
    return path


def append_to_log(name: str, line: str) -> list[bytes]:
    """Append a line to a file in the private folder, and return all its lines. Raises `UsageError`."""
    try:
        with home_file(name).open("a+b") as file:
            file.write(f"{line}\n".encode())  # one append, so that parallel commands lose nothing
            file.seek(0)
            return file.readlines()
    except OSError as error:
        raise UsageError(
            f"{home() / name}: cannot be written ({error.strerror}). Check EVALRUN_HOME."
        ) from None


def delete_from_home(name: str, *side_files: str) -> int:
    """Delete a database from the private folder, and return the number of bytes freed.

    `side_files` are the suffixes of companion files to delete with it, such as SQLite's `-wal`.
    """
    freed = 0
    try:
        for suffix in ("", *side_files):
            path = home() / (name + suffix)
            if path.exists():
                freed += path.stat().st_size
                path.unlink()
    except OSError as error:
        raise UsageError(f"{home() / name}: cannot be deleted ({error.strerror}). Check it.") from None
    return freed
