"""Buys a run's uncached replies from a batch service, and puts them in the cache.

A journal file is written before each create call and removed once the results are stored, so a rerun after
a kill finds the jobs that were already paid for.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote

from evalrun.calls.faults import Temporary
from evalrun.core.errors import Halt, Unusable, UsageError, count
from evalrun.core.files import home, home_file, write_atomic
from evalrun.core.jsontext import digest
from evalrun.providers.batch_wire import (
    CLOCK_SKEW,
    TRANSFER,
    AnthropicBatches,
    OpenAIBatches,
    Service,
    get_json,
)
from evalrun.providers.model import Model, Request
from evalrun.records import Json

ITEM_OVERHEAD = 150  # bytes around each request in a batch


@dataclass
class Job:
    token: str
    endpoint: str
    created: float
    keys: list[str]
    ids: list[str]  # empty until the create call is answered; several only if a lost one had look-alikes
    newest: str | None = None  # the service's newest job just before this one, which bounds a search for it
    confirmed: bool = False  # the ids are known to be ours

    @property
    def path(self) -> Path:
        return home_file("batches", f"{self.token}.json")

    def save(self) -> None:
        write_atomic(self.path, [json.dumps(asdict(self))])


def open_jobs(model: Model) -> list[Job]:
    jobs = []
    for path in sorted(home().glob("batches/*.json")):
        try:
            jobs.append(Job(**json.loads(path.read_bytes())))
        except (OSError, ValueError, TypeError):
            raise UsageError(
                f"{path}: is damaged. Check your jobs with the vendor, then delete it."
            ) from None
    return [job for job in jobs if job.endpoint == digest(model.endpoint.identity)]


def split(requests: list[Request], max_requests: int, max_bytes: int) -> Iterator[list[Request]]:
    part: list[Request] = []
    size = 0
    for request in requests:
        length = len(request.body) + ITEM_OVERHEAD
        if part and (len(part) == max_requests or size + length > max_bytes):
            yield part
            part, size = [], 0
        part.append(request)
        size += length
    if part:
        yield part


class Batches:
    def __init__(self, model: Model, progress: Callable[[int, int], None]) -> None:
        self.model, self.progress = model, progress
        self.jobs: list[Job] = []

    @property
    def service(self) -> Service:
        return (AnthropicBatches if self.model.wire.name == "anthropic" else OpenAIBatches)(self.model.client)

    def how_to_cancel(self) -> str | None:
        if not self.jobs:
            return None
        base = self.model.endpoint.shown + self.service.path
        calls = "".join(
            f"\n  POST {base}/{id}/cancel"
            for job in self.jobs
            for id in (job.ids if job.confirmed else ["ID"])
        )
        return (
            "The batch jobs go on, and the same command collects them. "
            f"To cancel them, use the vendor's console, or send with your key:{calls}"
        )

    async def fill(self, needed: dict[str, Request]) -> None:
        """Afterwards each request is either in the cache or among the model's failures."""
        try:
            self.jobs = [job for job in open_jobs(self.model) if not needed.keys().isdisjoint(job.keys)]
            for job in list(self.jobs):
                if not job.ids and not await self._find(job):
                    self._drop(job)
            if self.jobs:
                self.model.session.notify(
                    f"Attached to {count(len(self.jobs), 'batch job')} already submitted."
                )
            taken = {key for job in self.jobs for key in job.keys}
            fresh = [request for key, request in needed.items() if key not in taken]
            self._check_budget(fresh)
            for part in split(fresh, self.service.max_requests, self.service.max_bytes) if fresh else ():
                await self._submit(part)
            await self._wait()
        except (Unusable, LookupError, TypeError, ValueError) as error:
            raise Halt("batch", "the batch service failed. Run the same command again.", str(error)) from None

    def _check_budget(self, requests: list[Request]) -> None:
        limit, price = self.model.session.max_cost, self.model.price
        if limit is not None and price:
            cost = sum(price.cost(self.model.guess_usage(request, batch=True)) for request in requests)
            if cost > limit:
                raise Halt("max_cost", f"the batch would cost about ${cost:.4f}, over --max-cost ${limit:g}.")

    def _drop(self, job: Job) -> None:
        job.path.unlink(missing_ok=True)
        self.jobs.remove(job)

    async def _submit(self, requests: list[Request]) -> None:
        token = os.urandom(8).hex()
        body = await self.service.prepare(requests, token)
        job = Job(
            token,
            digest(self.model.endpoint.identity),
            time.time(),
            [request.key for request in requests],
            [],
        )
        if not self.service.tagged:
            with contextlib.suppress(Halt, Unusable, LookupError, TypeError):
                page = await get_json(self.model.client, f"{self.service.path}?limit=1", retry=False)
                job.newest = page["data"][0]["id"]
        job.save()
        self.jobs.append(job)
        try:
            job.ids = [
                (await get_json(self.model.client, self.service.path, body, retry=False, **TRANSFER))["id"]
            ]
            job.confirmed = True
        except (Halt, Unusable) as error:
            # After a time-out or a 5xx the job may exist all the same, and sending again would pay twice.
            if not isinstance(error, Temporary) and (
                isinstance(error, Halt) or error.message.startswith("HTTP 4")
            ):
                self._drop(job)
                if error.kind in ("not_found", "http"):
                    reason = getattr(error, "detail", error.message)
                    raise Halt(
                        "batch", "the server refused the batch. Try without --batch.", reason
                    ) from None
                raise
            if not await self._find(job):
                raise
        job.save()
        word = "Submitted" if job.confirmed else "The create call got no answer. It may have made"
        self.model.session.notify(f"{word} batch {job.ids[0]} with {count(len(requests), 'request')}.")

    async def _find(self, job: Job) -> bool:
        """Looks in the service's list, newest first, for a job whose create call got no answer."""

        def is_newer(entry: Json) -> bool:
            return entry["id"] != job.newest and self.service.created(entry) >= job.created - CLOCK_SKEW

        known, after = {id for other in open_jobs(self.model) for id in other.ids}, ""
        while True:
            page = await get_json(self.model.client, f"{self.service.path}?limit=100{after}")
            recent = list(takewhile(is_newer, page["data"]))
            for entry in recent:
                if entry["id"] not in known and self.service.could_be(entry, job.token, len(job.keys)):
                    job.ids.append(entry["id"])
            if not recent or len(recent) < len(page["data"]) or not page.get("has_more"):
                job.confirmed = self.service.tagged and bool(job.ids)
                job.save()
                return bool(job.ids)
            after = f"&{self.service.cursor}={quote(recent[-1]['id'], safe='')}"

    async def _wait(self) -> None:
        total, pause = sum(len(job.keys) for job in self.jobs), 0.5
        while self.jobs:
            waiting = 0
            for job in list(self.jobs):
                try:
                    states = [
                        await get_json(self.model.client, f"{self.service.path}/{quote(id, safe='')}")
                        for id in job.ids
                    ]
                except Halt as halt:
                    if halt.kind == "not_found":
                        raise Halt(
                            "batch",
                            f"the service does not know batch {job.ids[0]}. "
                            f"Use the key that made it, or delete {job.path} to submit again.",
                        ) from None
                    raise
                steps = [self.service.progress(state) for state in states]
                if all(ended for ended, _ in steps):
                    await self._collect(job, states)
                else:
                    waiting += len(job.keys) - min(done for _, done in steps)
            self.progress(total - waiting, total)
            if self.jobs:
                await asyncio.sleep(pause)
                pause = min(30, pause * 1.5)

    async def _collect(self, job: Job, states: list[Json]) -> None:
        model, left, faults = self.model, set(job.keys), {}
        for state in states:
            for key, reply, fault in await self.service.results(state):
                if key in left and model.is_reply(body := json.dumps(reply)):
                    usage = model.store(key, body, None).usage
                    model.session.charge(model.price.cost(usage) if model.price and usage else None)
                    model.batched.add(key)
                    left.remove(key)
                faults[key] = fault
        if not job.confirmed and faults.keys().isdisjoint(job.keys):  # only look-alikes
            self._drop(job)
            raise Halt("batch", "the batch was never created. Run the same command again.")
        errors = (states[0].get("errors") or {}).get("data") or [{}]
        ending = (
            errors[0].get("message") or f"the batch ended ({states[0].get('status', 'ended')}) without it"
        )
        for key in left:
            model.session.counts["calls"] += 1
            model.give_up(key, Unusable("batch", f"no reply from the batch: {faults.get(key) or ending}"))
        if model.session.cache.durable:
            self._drop(job)
        else:
            self.jobs.remove(job)  # the journal stays, so that these replies can be fetched again
