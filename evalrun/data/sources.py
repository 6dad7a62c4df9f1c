"""Gets a dataset's bytes from a file or a URL, and hands them to the reader of their format."""

import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from evalrun.config.settings import DatasetSettings
from evalrun.core import secrets
from evalrun.core.errors import Problems, UsageError
from evalrun.core.files import MAX_DATASET_BYTES, decode, read_bytes, shown
from evalrun.data import delimited, documents, paging, workbooks
from evalrun.data.table import DataFile

DOWNLOAD_SECONDS = 600
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", "csv", "tab-separated"), "text"),
    **dict.fromkeys((".jsonl", ".ndjson", "jsonl", "ndjson"), "lines"),
    **dict.fromkeys((".json", "json"), "json"),
    **dict.fromkeys((".yaml", ".yml", "yaml"), "yaml"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", "spreadsheet"), "workbook"),
}


def open_table(
    settings: DatasetSettings,
    folder: Path,
    columns: list[str],
    problems: Problems,
    likely: Sequence[str] = (),
) -> DataFile:
    """A row's problems are added as the rows are read.

    With no `columns` every column is read, and the `likely` names help to find the header.
    """
    headers: dict[str, str] = {}
    if settings.url is not None:
        name, path = secrets.public_url(settings.url), urlsplit(url := secrets.expand_url(settings.url)).path
        data, headers = _download(url, secrets.expand_headers(settings.headers), name)
    else:
        path = settings.path or ""
        name, data = shown(folder / path), read_bytes(folder / path, MAX_DATASET_BYTES)
    content_type = headers.get("content-type", "").lower()
    kind = _FORMATS.get(PurePosixPath(path).suffix.lower())
    kind = kind or next((kind for word, kind in _FORMATS.items() if word in content_type), None)
    if kind == "workbook" or data.startswith(b"PK\x03\x04"):
        table = workbooks.read_workbook(data, name, settings.sheet, columns, likely, problems)
    else:
        table = _read_text(data, name, kind, settings, columns, likely, problems)
    if headers:
        table.rows = paging.checked(name, headers, table.rows)
    return table


def _read_text(
    data: bytes,
    name: str,
    kind: str | None,
    settings: DatasetSettings,
    columns: list[str],
    likely: Sequence[str],
    problems: Problems,
) -> DataFile:
    remote = settings.url is not None
    text, encoding = decode(data, name, settings.encoding)
    if kind == "yaml":
        table = documents.read_yaml(text, name, settings.records, columns, problems, remote=remote)
    elif kind in ("json", "lines") or (kind is None and text[:1000].lstrip().startswith(("{", "["))):
        origin = "lines" if kind == "lines" else "url" if remote else "file"
        table = documents.read_json(text, name, settings.records, columns, problems, kind=origin)
    else:
        table = delimited.read_delimited(text, name, columns, likely, problems)
    if not encoding.lower().startswith(("utf", "ascii")) and not text.isascii():
        table.notes.append(f"{name} was read as {encoding}. If its text looks wrong, set dataset.encoding.")
    return table


def _download(url: str, headers: dict[str, str], name: str) -> tuple[bytes, dict[str, str]]:
    import httpx

    def keep_headers_home(request: httpx.Request) -> None:
        if (request.url.scheme, request.url.netloc) != (first.scheme, first.netloc):
            for header in headers:
                request.headers.pop(header, None)

    too_large = UsageError(
        f"{name}: larger than the limit of {MAX_DATASET_BYTES // 10**6} MB. Split the dataset."
    )
    deadline, body = time.monotonic() + DOWNLOAD_SECONDS, bytearray()
    try:
        first = httpx.URL(url)
        with (
            httpx.Client(
                follow_redirects=True, timeout=60, event_hooks={"request": [keep_headers_home]}
            ) as client,
            client.stream("GET", url, headers=headers) as response,
        ):
            if response.status_code != 200:
                raise UsageError(
                    f"{name}: answered HTTP {response.status_code}. Check dataset.url and dataset.headers."
                )
            if int(response.headers.get("content-length", 0)) > MAX_DATASET_BYTES:
                raise too_large
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_DATASET_BYTES:
                    raise too_large
                if time.monotonic() > deadline:
                    raise UsageError(
                        f"{name}: took over the limit of {DOWNLOAD_SECONDS} seconds. Download it first."
                    )
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise UsageError(
            f"{name}: cannot be fetched ({secrets.redact(str(error))}). Check dataset.url."
        ) from None
    return bytes(body), dict(response.headers)
