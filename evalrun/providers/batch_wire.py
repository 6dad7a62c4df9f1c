"""Each vendor's batch service, behind one set of steps: create, list, poll and collect."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import quote

from evalrun.core.errors import Unusable
from evalrun.providers.model import Request
from evalrun.records import Json

if TYPE_CHECKING:
    from evalrun.providers.client import Client

TRANSFER = {"timeout": 3600.0, "limit": 2_000_000_000}
CLOCK_SKEW = 600  # seconds


class Item(NamedTuple):
    key: str
    body: Json | None  # the reply, or else
    fault: str


class Service(Protocol):
    path: str
    max_requests: int
    max_bytes: int
    tagged: bool  # a job carries our token
    cursor: str  # the query parameter that pages the list of jobs

    async def prepare(self, requests: list[Request], token: str) -> bytes:
        """The body of the create call. Nothing here costs money."""
        ...

    def created(self, job: Json) -> float: ...

    def could_be(self, job: Json, token: str, size: int) -> bool:
        """Whether a listed job may be the one whose create call got no answer."""
        ...

    def progress(self, job: Json) -> tuple[bool, int]:
        """Whether the job has ended, and how many of its requests have."""
        ...

    async def results(self, job: Json) -> list[Item]: ...


async def get_json(client: "Client", path: str, content: bytes | None = None, **options: Any) -> Json:
    text, _ = await client.send(path, content, **options)
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    if not isinstance(body, dict) or not ("id" in body or "data" in body):
        raise Unusable("http", "the reply is not from a batch service")
    return body


async def _lines(client: "Client", path: str) -> Iterator[Json]:
    text, _ = await client.send(path, timeout=TRANSFER["timeout"], limit=int(TRANSFER["limit"]))
    return (json.loads(line) for line in text.split("\n") if line.strip())


def _message(error: Any) -> str:
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    return str(error.get("message") or error) if isinstance(error, dict) else str(error)


class AnthropicBatches:
    path, max_requests, max_bytes = "/v1/messages/batches", 100_000, 256_000_000
    tagged, cursor = False, "after_id"

    def __init__(self, client: "Client") -> None:
        self.client = client

    async def prepare(self, requests: list[Request], token: str) -> bytes:
        items = (b'{"custom_id":"%b","params":%b}' % (key.encode(), body) for key, body in requests)
        return b'{"requests":[%b]}' % b",".join(items)

    def created(self, job: Json) -> float:
        return datetime.fromisoformat(job["created_at"]).timestamp()

    def could_be(self, job: Json, token: str, size: int) -> bool:
        return bool(sum(job["request_counts"].values()) == size)

    def progress(self, job: Json) -> tuple[bool, int]:
        counts = job.get("request_counts") or {}
        return job["processing_status"] == "ended", sum(counts.values()) - counts.get("processing", 0)

    async def results(self, job: Json) -> list[Item]:
        if job.get("archived_at"):
            return []
        # `results_url` is followed only on the configured server, since the key goes with it.
        base, url = self.client.endpoint.shown, job.get("results_url") or ""
        path = (
            url[len(base) :]
            if url.startswith(f"{base}/")
            else f"{self.path}/{quote(job['id'], safe='')}/results"
        )
        items = []
        for line in await _lines(self.client, path):
            result = line["result"]
            fault = _message(result["error"]) if result["type"] == "errored" else result["type"]
            items.append(Item(line["custom_id"], result.get("message"), fault))
        return items


class OpenAIBatches:
    path, max_requests, max_bytes = "/batches", 50_000, 200_000_000
    tagged, cursor = True, "after"

    def __init__(self, client: "Client") -> None:
        self.client = client

    async def prepare(self, requests: list[Request], token: str) -> bytes:
        import httpx

        line = b'{"custom_id":"%b","method":"POST","url":"/v1/chat/completions","body":%b}\n'
        lines = b"".join(line % (key.encode(), body) for key, body in requests)
        form = httpx.Request(
            "POST", "/", data={"purpose": "batch"}, files={"file": (f"evalrun-{token}.jsonl", lines)}
        )
        file = await get_json(
            self.client, "/files", form.read(), content_type=form.headers["content-type"], **TRANSFER
        )
        body = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return json.dumps({**body, "metadata": {"evalrun": token}}).encode()

    def created(self, job: Json) -> float:
        return float(job["created_at"])

    def could_be(self, job: Json, token: str, size: int) -> bool:
        return (job.get("metadata") or {}).get("evalrun") == token

    def progress(self, job: Json) -> tuple[bool, int]:
        counts = job.get("request_counts") or {}
        ended = job["status"] in ("completed", "failed", "expired", "cancelled")
        return ended, counts.get("completed", 0) + counts.get("failed", 0)

    async def results(self, job: Json) -> list[Item]:
        items = []
        for file in filter(None, (job.get("output_file_id"), job.get("error_file_id"))):
            for line in await _lines(self.client, f"/files/{quote(file, safe='')}/content"):
                response = line.get("response") or {}
                body = response.get("body") if response.get("status_code") == 200 else None
                items.append(
                    Item(line["custom_id"], body, _message(line.get("error") or response.get("body")))
                )
        return items
