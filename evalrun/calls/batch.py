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
from evalrun.calls.batch_protocol import BatchProtocol, Expired, transfer
from evalrun.calls.faults import Temporary
from evalrun.calls.request import Call, Request
from evalrun.calls.service import Service
from evalrun.core.errors import Halt, Unusable, count
from evalrun.core.jsontext import digest
from evalrun.records import Json

ITEM_OVERHEAD = 150  # bytes around each request in a batch
WITH_FILES = 25_000_000  # bytes in a job that has files, of which several copies are in memory as it is sent
CLOCK_SKEW = 600  # seconds by which the service's clock may lag ours
FIRST_POLL = 0.5  # seconds between polls, at first and at most
SLOWEST_POLL = 30


def split(requests: list[Request], max_requests: int, max_bytes: int) -> Iterator[list[Request]]:
    part: list[Request] = []
    size = 0
    for request in requests:
        length = request.size + ITEM_OVERHEAD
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
    if not needed:
        return
    await service.traffic.cache.check_before_paying()
    purchase = _Purchase(service, protocol(service.buyer.client), needed)
    try:
        await purchase.attach()
        await purchase.see_through(progress)
    except (Unusable, LookupError, TypeError, ValueError) as error:
        raise Halt("batch", "the batch service failed. Run the same command again.", str(error)) from None
    finally:
        # Jobs that were not collected are billed all the same, and later runs share the budget.
        service.traffic.budget.charge(service.buyer.worst_cost(purchase.uncollected(), batch=True))
        if purchase.jobs:
            service.traffic.notify(purchase.how_to_cancel())


class _Purchase:
    def __init__(self, service: Service[Any], protocol: BatchProtocol, needed: list[Request]) -> None:
        self._service = service
        self._protocol = protocol
        self._notify = service.traffic.notify
        self._needed = {request.key: request for request in needed}
        self._unsent: list[Request] = []
        self._attached: set[str] = set()  # the tokens of jobs that an earlier command submitted
        self._most_queued: int | None = None  # requests at once, if the account has shown a limit
        self.jobs: list[BatchJob] = []  # not yet collected

    async def attach(self) -> None:
        """Takes over the jobs that hold any of the requests."""
        earlier = open_jobs(self._service.endpoint)
        self.jobs = [job for job in earlier if not self._needed.keys().isdisjoint(job.keys)]
        for job in list(self.jobs):
            if not job.ids and not await self._find(job):
                self._drop(job)
        if self.jobs:
            self._notify(f"Attached to {count(len(self.jobs), 'batch job')} already submitted.")
        self._attached = {job.token for job in self.jobs}
        taken = {key for job in self.jobs for key in job.keys}
        self._unsent = [request for key, request in self._needed.items() if key not in taken]

    def _requests_of(self, job: BatchJob) -> list[Request]:
        """An earlier command's job may hold others too."""
        return [self._needed[key] for key in job.keys if key in self._needed]

    def uncollected(self) -> list[Request]:
        return [request for job in self.jobs for request in self._requests_of(job)]

    async def see_through(self, progress: Callable[[int, int], None]) -> None:
        total = len(self._needed)
        pause = FIRST_POLL
        while self.jobs or self._unsent:
            if await self._submit_what_may_go():
                pause = FIRST_POLL
            waiting = 0
            for job in list(self.jobs):
                waiting += await self._check(job)
            progress(max(0, total - waiting - len(self._unsent)), total)
            if self.jobs:
                await asyncio.sleep(pause)
                pause = min(SLOWEST_POLL, pause * 1.5)

    async def _submit_what_may_go(self) -> bool:
        """Under a limit on what is queued, the jobs go one after another."""
        if not self._unsent or (self._most_queued and self.jobs):
            return False
        await self._service.traffic.cache.check_before_paying()
        self._check_budget()
        size = self._most_queued or len(self._unsent)
        going, self._unsent = self._unsent[:size], self._unsent[size:]
        most_bytes = WITH_FILES if any(request.files for request in going) else self._protocol.max_bytes
        for part in split(going, self._protocol.max_requests, most_bytes):
            await self._submit(part)
        return True

    def _check_budget(self) -> None:
        buyer = self._service.buyer
        unpaid = [*self._unsent, *self.uncollected()]
        if buyer.worst_cost(unpaid, batch=True) > self._service.traffic.budget.left:
            raise buyer.over_budget(unpaid, batch=True)

    async def _submit(self, requests: list[Request]) -> None:
        token = os.urandom(8).hex()
        body = await self._protocol.prepare([request.filled_in() for request in requests], token)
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

    async def _check(self, job: BatchJob) -> int:
        """Collects the job if it has ended, and returns how many of its requests are still waiting."""
        states = await self._poll(job)
        steps = [self._protocol.progress(state) for state in states]
        if not all(step.ended for step in steps):
            return len(job.keys) - min(step.done for step in steps)
        if steps[0].over_limit:
            self._send_again_in_halves(job, states[0])
            return 0
        try:
            await self._collect(job, states)
        except Expired:
            if job.token not in self._attached:
                raise Halt("batch", "the batch's results are missing. Run the same command again.") from None
            self._notify(f"The results of batch {job.ids[0]} have expired, so its requests go again.")
            self._unsent += self._requests_of(job)
            self._drop(job)
        return 0

    def _send_again_in_halves(self, job: BatchJob, state: Json) -> None:
        """A job that fails whole costs nothing."""
        self._drop(job)
        if len(job.keys) == 1:
            advice = "the account's queue of batches is full. Run the same command when others have ended."
            raise Halt("batch", advice, self._protocol.why_unanswered(state))
        self._most_queued = (len(job.keys) + 1) // 2
        self._unsent += self._requests_of(job)
        self._notify(
            f"Batch {job.ids[0]} is over the account's limit on queued tokens. "
            f"Jobs of {count(self._most_queued, 'request')} now go one after another."
        )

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
                if item.key in unanswered and service.buyer.is_answer(body):
                    service.keep_from_batch(self._needed.get(item.key, Request(item.key, b"")), body)
                    unanswered.remove(item.key)
        only_look_alikes = not job.confirmed and faults.keys().isdisjoint(job.keys)
        if only_look_alikes:
            self._drop(job)
            raise Halt("batch", "the batch was never created. Run the same command again.")
        for key in unanswered:
            reason = faults.get(key) or self._protocol.why_unanswered(states[0])
            service.give_up(key, Unusable("batch", f"no reply from the batch: {reason}"))
        await service.traffic.cache.catch_up()
        if not service.traffic.cache.fault:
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
