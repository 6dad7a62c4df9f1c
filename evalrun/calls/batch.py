"""Buys a service's uncached replies from a batch service, and puts them in the cache."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any
from urllib.parse import quote

from evalrun.calls.batch_journal import BatchJob, open_jobs
from evalrun.calls.batch_protocol import BatchProtocol, transfer
from evalrun.calls.faults import Temporary
from evalrun.calls.request import Call, Request
from evalrun.calls.service import Service
from evalrun.core.errors import Halt, Unusable, count
from evalrun.core.jsontext import digest
from evalrun.records import Json

ITEM_OVERHEAD = 150  # bytes around each request in a batch
CLOCK_SKEW = 600  # seconds by which the service's clock may lag ours
FIRST_POLL = 0.5  # seconds between polls, at first and at most
SLOWEST_POLL = 30


def split(requests: list[Request], max_requests: int, max_bytes: int) -> Iterator[list[Request]]:
    part: list[Request] = []
    size = 0
    for request in requests:
        length = len(request.body) + ITEM_OVERHEAD
        if part and (len(part) == max_requests or size + length > max_bytes):
            yield part
            part = []
            size = 0
        part.append(request)
        size += length
    if part:
        yield part


async def buy(
    needed: list[Request],
    service: Service[Any],
    protocol: type[BatchProtocol],
    progress: Callable[[int, int], None],
) -> None:
    """Afterwards the service has either a reply to each request, or has given up on it."""
    cache = service.traffic.cache
    cache.open()
    if not cache.durable:
        raise Halt("batch", "--batch needs a cache that works, or a kill would lose paid replies.")
    if not needed:
        return
    purchase = _Purchase(service, protocol(service.client))
    try:
        fresh = await purchase.attach(needed)
        purchase.check_budget(fresh)
        for part in split(fresh, protocol.max_requests, protocol.max_bytes):
            await purchase.submit(part)
        await purchase.wait(progress)
    except (Unusable, LookupError, TypeError, ValueError) as error:
        raise Halt("batch", "the batch service failed. Run the same command again.", str(error)) from None
    finally:
        if purchase.jobs:
            service.traffic.notify(purchase.how_to_cancel())


class _Purchase:
    def __init__(self, service: Service[Any], protocol: BatchProtocol) -> None:
        self._service = service
        self._protocol = protocol
        self._notify = service.traffic.notify
        self.jobs: list[BatchJob] = []  # not yet collected

    async def attach(self, needed: list[Request]) -> list[Request]:
        """Takes over the jobs that hold any of these requests, and returns the requests that none holds."""
        keys = {request.key for request in needed}
        self.jobs = [job for job in open_jobs(self._service.endpoint) if not keys.isdisjoint(job.keys)]
        for job in list(self.jobs):
            if not job.ids and not await self._find(job):
                self._drop(job)
        if self.jobs:
            self._notify(f"Attached to {count(len(self.jobs), 'batch job')} already submitted.")
        taken = {key for job in self.jobs for key in job.keys}
        return [request for request in needed if request.key not in taken]

    def check_budget(self, requests: list[Request]) -> None:
        limit = self._service.traffic.budget.limit
        if limit is None:
            return
        cost = self._service.guess_cost(requests, batch=True)
        if cost is not None and cost > limit:
            raise Halt("max_cost", f"the batch would cost about ${cost:.4f}, over --max-cost ${limit:g}.")

    async def submit(self, requests: list[Request]) -> None:
        token = os.urandom(8).hex()
        body = await self._protocol.prepare(requests, token)
        keys = [request.key for request in requests]
        job = BatchJob(token, digest(self._service.endpoint.identity), time.time(), keys, ids=[])
        if not self._protocol.tagged:
            job.newest = await self._newest_id()
        job.save()
        self.jobs.append(job)
        await self._create(job, body)
        job.save()
        word = "Submitted" if job.confirmed else "The create call got no answer. It may have made"
        self._notify(f"{word} batch {job.ids[0]} with {count(len(requests), 'request')}.")

    async def _newest_id(self) -> str | None:
        with contextlib.suppress(Halt, Unusable, LookupError, TypeError):
            page = await self._protocol.ask(Call(f"{self._protocol.path}?limit=1", repeatable=False))
            return str(page["data"][0]["id"])
        return None

    async def _create(self, job: BatchJob, body: bytes) -> None:
        try:
            created = await self._protocol.ask(transfer(self._protocol.path, body)._replace(repeatable=False))
        except (Halt, Unusable) as error:
            if _was_refused(error):
                self._drop(job)
                raise _refusal(error) from None
            # After a time-out or a 5xx the job may exist all the same, and sending again would pay twice.
            if not await self._find(job):
                raise
        else:
            job.ids = [created["id"]]
            job.confirmed = True

    async def _find(self, job: BatchJob) -> bool:
        """Looks in the service's list, newest first, for a job whose create call got no answer."""
        protocol = self._protocol

        def is_recent(listed: Json) -> bool:
            return listed["id"] != job.newest and protocol.created(listed) >= job.created - CLOCK_SKEW

        spoken_for = {name for other in open_jobs(self._service.endpoint) for name in other.ids}
        cursor = ""
        while True:
            page = await protocol.ask(Call(f"{protocol.path}?limit=100{cursor}"))
            recent = list(takewhile(is_recent, page["data"]))
            for listed in recent:
                if listed["id"] not in spoken_for and protocol.could_be(listed, job.token, len(job.keys)):
                    job.ids.append(listed["id"])
            reached_older = len(recent) < len(page["data"])
            if not recent or reached_older or not page.get("has_more"):
                break
            cursor = f"&{protocol.cursor}={quote(recent[-1]['id'], safe='')}"
        job.confirmed = protocol.tagged and bool(job.ids)
        job.save()
        return bool(job.ids)

    async def wait(self, progress: Callable[[int, int], None]) -> None:
        total = sum(len(job.keys) for job in self.jobs)
        pause = FIRST_POLL
        while self.jobs:
            waiting = 0
            for job in list(self.jobs):
                states = await self._poll(job)
                steps = [self._protocol.progress(state) for state in states]
                if all(step.ended for step in steps):
                    await self._collect(job, states)
                else:
                    waiting += len(job.keys) - min(step.done for step in steps)
            progress(total - waiting, total)
            if self.jobs:
                await asyncio.sleep(pause)
                pause = min(SLOWEST_POLL, pause * 1.5)

    async def _poll(self, job: BatchJob) -> list[Json]:
        paths = [f"{self._protocol.path}/{quote(name, safe='')}" for name in job.ids]
        try:
            return [await self._protocol.ask(Call(path)) for path in paths]
        except Halt as halt:
            if halt.kind != "not_found":
                raise
            raise Halt(
                "batch",
                f"the service does not know batch {job.ids[0]}. "
                f"Use the key that made it, or delete {job.path} to submit again.",
            ) from None

    async def _collect(self, job: BatchJob, states: list[Json]) -> None:
        service = self._service
        unanswered = set(job.keys)
        faults = {}
        for state in states:
            for item in await self._protocol.results(state):
                faults[item.key] = item.fault
                body = json.dumps(item.body)
                if item.key in unanswered and service.is_answer(body):
                    service.keep_from_batch(item.key, body)
                    unanswered.remove(item.key)
        only_look_alikes = not job.confirmed and faults.keys().isdisjoint(job.keys)
        if only_look_alikes:
            self._drop(job)
            raise Halt("batch", "the batch was never created. Run the same command again.")
        for key in unanswered:
            reason = faults.get(key) or self._protocol.why_unanswered(states[0])
            service.give_up(key, Unusable("batch", f"no reply from the batch: {reason}"))
        if service.traffic.cache.durable:
            self._drop(job)
        else:
            self.jobs.remove(job)  # its journal stays, so that these replies can be fetched again

    def _drop(self, job: BatchJob) -> None:
        job.path.unlink(missing_ok=True)
        self.jobs.remove(job)

    def how_to_cancel(self) -> str:
        lines = [
            "The batch jobs go on, and the same command collects them. "
            "To cancel them, use the vendor's console, or send with your key:"
        ]
        for job in self.jobs:
            # A look-alike may be someone else's job, so its id is not offered for cancelling.
            names = job.ids if job.confirmed else ["ID"]
            lines += [
                f"  POST {self._service.endpoint.shown}{self._protocol.path}/{one}/cancel" for one in names
            ]
        return "\n".join(lines)


def _was_refused(error: Halt | Unusable) -> bool:
    """Whether the service surely made no job."""
    if isinstance(error, Halt):
        return True
    return not isinstance(error, Temporary) and error.message.startswith("HTTP 4")


def _refusal(error: Halt | Unusable) -> Exception:
    if error.kind not in ("not_found", "http"):
        return error
    reason = error.detail if isinstance(error, Halt) else error.message
    return Halt("batch", "the server refused the batch. Try without --batch.", reason)
