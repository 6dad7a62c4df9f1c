"""Reads Parquet datasets, which a child process converts to JSON Lines.

`parquet_to_lines.py` explains why.
"""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from evalrun.core import jsontext
from evalrun.core.errors import Problems, UsageError, clip, listing
from evalrun.data.paths import paths_overlap
from evalrun.data.readers import class_names, compression, documents
from evalrun.data.readers.nested_rows import read_records
from evalrun.data.table import DataFile, ReadOptions

_CONVERTER = Path(__file__).with_name("parquet_to_lines.py")


def read_parquet(data: bytes, name: str, wanted: ReadOptions, problems: Problems) -> DataFile:
    """Open a Parquet file. Raises UsageError if a wanted column holds raw bytes."""
    first_line, _, lines = _converted(data, name).partition("\n")
    metadata = json.loads(first_line)
    for column in metadata["binary"]:
        if any(paths_overlap(column, other) for other in wanted.columns):
            raise UsageError(
                f"{name}: '{column}' holds bytes, not text. Store it as a string, or leave it out."
            )
    features = {}
    with contextlib.suppress(ValueError, LookupError, TypeError):  # not written by Hugging Face
        features = jsontext.loads(metadata["huggingface"])["info"]["features"]
    rows = (row for _, row in documents.json_values(lines, name, problems, wanted, by_line=True))
    numbered = enumerate(class_names.with_class_names(rows, features), 1)
    file = read_records(numbered, name, f"{name}, record ", wanted, problems)
    if wanted.keep_whole_row and metadata["binary"]:
        file.notes.append(f"The columns of raw bytes in {name} are left out: {listing(metadata['binary'])}.")
    return file


def _converted(data: bytes, name: str) -> str:
    """Run the converter on a Parquet file's bytes, and return its output."""
    command = [sys.executable, "-P", str(_CONVERTER)]  # -P keeps the script's folder off the import path
    try:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as child:
            assert child.stdin is not None
            assert child.stdout is not None
            assert child.stderr is not None
            try:
                with contextlib.suppress(BrokenPipeError), child.stdin:
                    child.stdin.write(data)
                lines = compression.read_with_limit(child.stdout, name)
            except BaseException:
                child.kill()
                raise
            stderr = child.stderr.read().decode(errors="replace").strip()
    except OSError as error:
        raise UsageError(
            f"{name}: cannot be unpacked ({error.strerror}). Check the space for temporary files."
        ) from None
    if "memory allocation" in stderr or "MemoryError" in stderr:
        raise compression.too_large_error(name)
    if child.returncode:
        reason = clip(stderr.rpartition("\n")[2], 200)
        raise UsageError(f"{name}: cannot be read as Parquet ({reason}). Check that the file is whole.")
    return lines.decode()
