"""Gets a dataset's bytes from a file or a URL, and hands them to the reader of their format."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from evalrun.config.settings import DatasetSettings
from evalrun.core import secrets
from evalrun.core.errors import Problems, UsageError
from evalrun.core.files import MAX_DATASET_BYTES, decode, read_bytes, shown
from evalrun.data import delimited, documents, paging, workbooks
from evalrun.data.table import DataFile

DOWNLOAD_SECONDS = 600
_ZIP_SIGNATURE = b"PK\x03\x04"
# By a suffix, or by a word in a content type.
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", "csv", "tab-separated"), "text"),
    **dict.fromkeys((".jsonl", ".ndjson", "jsonl", "ndjson"), "lines"),
    **dict.fromkeys((".json", "json"), "json"),
    **dict.fromkeys((".yaml", ".yml", "yaml"), "yaml"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", "spreadsheet"), "workbook"),
}


class Fetched(NamedTuple):
    """A dataset's bytes, and all that hints at their format."""

    name: str  # as messages show it
    suffix: str
    data: bytes
    headers: dict[str, str]  # of the reply, for a URL


def fetch(settings: DatasetSettings, folder: Path) -> Fetched:
    if settings.url is None:
        path = folder / (settings.path or "")
        return Fetched(shown(path), path.suffix, read_bytes(path, MAX_DATASET_BYTES), {})
    name = secrets.public_url(settings.url)
    url = secrets.expand_url(settings.url)
    data, headers = _download(url, secrets.expand_headers(settings.headers), name)
    return Fetched(name, PurePosixPath(urlsplit(url).path).suffix, data, headers)


def open_rows(
    fetched: Fetched,
    settings: DatasetSettings,
    columns: list[str],
    problems: Problems,
    likely: Sequence[str] = (),
) -> DataFile:
    """A row's problems are added as the rows are read.

    With no `columns` every column is read, and the `likely` names help to find the header.
    """
    if _format(fetched) == "workbook" or fetched.data.startswith(_ZIP_SIGNATURE):
        file = workbooks.read_workbook(fetched.data, fetched.name, settings.sheet, columns, likely, problems)
    else:
        file = _read_text(fetched, settings, columns, likely, problems)
    if fetched.headers:
        file.rows = paging.checked(fetched.name, fetched.headers, file.rows)
    return file


def _format(fetched: Fetched) -> str | None:
    """By the file's suffix, or else by the reply's content type."""
    if fetched.suffix.lower() in _FORMATS:
        return _FORMATS[fetched.suffix.lower()]
    content_type = fetched.headers.get("content-type", "").lower()
    return next((kind for word, kind in _FORMATS.items() if word in content_type), None)


def _read_text(
    fetched: Fetched, settings: DatasetSettings, columns: list[str], likely: Sequence[str], problems: Problems
) -> DataFile:
    name = fetched.name
    kind = _format(fetched)
    remote = settings.url is not None
    text, encoding = decode(fetched.data, name, settings.encoding)
    looks_like_json = kind is None and text[:1000].lstrip().startswith(("{", "["))
    if kind == "yaml":
        file = documents.read_yaml(text, name, settings.records, columns, problems, remote=remote)
    elif kind == "lines":
        file = documents.read_json(text, name, settings.records, columns, problems, kind="lines")
    elif kind == "json" or looks_like_json:
        origin = "url" if remote else "file"
        file = documents.read_json(text, name, settings.records, columns, problems, kind=origin)
    else:
        file = delimited.read_delimited(text, name, columns, likely, problems)
    if not encoding.lower().startswith(("utf", "ascii")) and not text.isascii():
        file.notes.append(f"{name} was read as {encoding}. If its text looks wrong, set dataset.encoding.")
    return file


def _download(url: str, headers: dict[str, str], name: str) -> tuple[bytes, dict[str, str]]:
    """The reply's body and headers."""
    import httpx

    def keep_headers_home(request: httpx.Request) -> None:
        """They may hold a key, which must not follow a redirect to another server."""
        first = httpx.URL(url)
        if (request.url.scheme, request.url.netloc) != (first.scheme, first.netloc):
            for header in headers:
                request.headers.pop(header, None)

    deadline = time.monotonic() + DOWNLOAD_SECONDS
    hooks = {"request": [keep_headers_home]}
    try:
        with (
            httpx.Client(follow_redirects=True, timeout=60, event_hooks=hooks) as client,
            client.stream("GET", url, headers=headers) as response,
        ):
            if response.status_code != 200:
                raise UsageError(
                    f"{name}: answered HTTP {response.status_code}. Check dataset.url and dataset.headers."
                )
            _check_size(int(response.headers.get("content-length", 0)), name)
            return _receive(response.iter_bytes(), deadline, name), dict(response.headers)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise UsageError(
            f"{name}: cannot be fetched ({secrets.redact(str(error))}). Check dataset.url."
        ) from None


def _receive(chunks: Iterable[bytes], deadline: float, name: str) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        _check_size(len(body), name)
        if time.monotonic() > deadline:
            raise UsageError(f"{name}: took over the limit of {DOWNLOAD_SECONDS} seconds. Download it first.")
    return bytes(body)


def _check_size(size: int, name: str) -> None:
    if size > MAX_DATASET_BYTES:
        raise UsageError(
            f"{name}: larger than the limit of {MAX_DATASET_BYTES // 10**6} MB. Split the dataset."
        )
