"""One HTTP API, asked through the cache. What its replies mean is the `Api`'s business."""

import asyncio
import hashlib
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from evalrun.calls.api import Api
from evalrun.calls.buyer import Buyer
from evalrun.calls.cache import Cache, CachedReply
from evalrun.calls.endpoint import Endpoint
from evalrun.calls.request import Request
from evalrun.calls.traffic import Traffic
from evalrun.core.errors import Unusable, duration
from evalrun.core.jsontext import dumps
from evalrun.records import Usage
from evalrun.records.attachments import File

T = TypeVar("T")
KEY_LENGTH = 40  # hex digits; it must fit a batch item's id
DAY = 86400
LONG_RUN = 50  # rounds of calls, beside which one more is no loss


class Answer(NamedTuple, Generic[T]):
    reply: T
    latency: float | None  # None for a reply from a batch
    usage: Usage | None


class NoAnswer(NamedTuple):
    """A request that was given up on. Nothing is cached for it."""

    error: Unusable


class Service(Generic[T]):
    def __init__(self, api: Api[T], endpoint: Endpoint, traffic: Traffic) -> None:
        self.api = api
        self.endpoint = endpoint
        self.traffic = traffic
        self._identity = hashlib.sha256(endpoint.identity.encode())
        if api.path_in_key:
            self._identity.update(dumps(api.path).encode())
        self._read = lru_cache(maxsize=64)(api.read)  # a body is read to accept it, and again to use it
        self.cache = traffic.cache if api.replies_last else Cache(durable=False, ttl=0, warn=traffic.notify)
        self.buyer = Buyer(api, endpoint, traffic, self.cache, self._read)
        traffic.account.spenders.append(self.buyer.spent)
        self._given_up: dict[str, NoAnswer] = {}
        self._from_batch: set[str] = set()  # counted as calls, and not yet handed out
        self._pending: dict[str, asyncio.Event] = {}
        self._first_call = asyncio.Lock() if api.first_call_alone else None

    def start(self) -> None:
        self.api.look_up_price()
        # The first reply shows whether tokens are short, before a whole round of calls has spent them.
        is_long = self.traffic.planned >= LONG_RUN * self.traffic.settings.concurrency
        if is_long and self.api.may_lower_cap:
            self._first_call = asyncio.Lock()

    def request(self, body: bytes, repeat: int, text: str = "", files: tuple[File, ...] = ()) -> Request:
        key = self._identity.copy()
        key.update(b"%b%d" % (body, repeat))
        return Request(key.hexdigest()[:KEY_LENGTH], body, text, files)

    async def fetch(self, request: Request) -> Answer[T] | NoAnswer:
        """The reply from the cache, or else from the server. Identical requests share one call."""
        self.traffic.account.count_a_request()
        key = request.key
        while key in self._pending:
            await self._pending[key].wait()
        if key in self._given_up:
            return self._given_up[key]
        cached = self.look_up(request)
        if cached:
            self._count_reuse(key, cached)
            return self._answer(cached)
        self._pending[key] = asyncio.Event()
        try:
            return await self._call_in_turn(request)
        finally:
            self._pending.pop(key).set()

    def look_up(self, request: Request) -> CachedReply | None:
        """A stored reply that this run may use."""
        traffic = self.traffic
        cached = self.cache.get(request.key)
        reply = self._read(cached.body) if cached else None
        if cached is None or reply is None or self.api.spoiled(request, reply):
            return None
        age = traffic.started - cached.created
        if age > traffic.settings.cache_ttl and not self._may_use_past_its_ttl(cached, age):
            return None
        from_earlier_run = age > 0
        if traffic.retry_errors and from_earlier_run and not self.api.is_usable(reply):
            return None
        return cached

    def uncached(self, requests: Iterable[Request]) -> tuple[list[Request], int]:
        """The distinct requests that must be paid for, and how many others the cache answers."""
        needed = {}
        cached = 0
        for request in requests:
            if self.look_up(request):
                cached += 1
            else:
                needed[request.key] = request
        return list(needed.values()), cached

    def _may_use_past_its_ttl(self, cached: CachedReply, age: float) -> bool:
        traffic = self.traffic
        stale = f"Cached replies from {duration(age)} ago are past run.cache_ttl"
        if traffic.settings.cache_ttl and self.cache.would_finish_the_run(cached, age):
            traffic.notify_once("resumed", f"{stale}, but are used to finish the run that bought them.")
            return True
        advice = f"To reuse them, add --set run.cache_ttl={math.ceil(age / DAY) + 1}d"
        traffic.notify_once("stale", f"{stale}, and will be paid for again. {advice}")
        return False

    def _count_reuse(self, key: str, cached: CachedReply) -> None:
        traffic = self.traffic
        if cached.created < traffic.started:
            traffic.cached += 1
            traffic.oldest_cached = min(cached.created, traffic.oldest_cached or cached.created)
        elif key in self._from_batch:
            self._from_batch.remove(key)
        else:
            traffic.shared += 1

    async def _call_in_turn(self, request: Request) -> Answer[T] | NoAnswer:
        if self._first_call:
            async with self._first_call:
                if self._first_call:  # otherwise the first has been made while this one waited
                    try:
                        return await self._call(request)
                    finally:
                        self._first_call = None
        return await self._call(request)

    async def _call(self, request: Request) -> Answer[T] | NoAnswer:
        try:
            body, latency = await self.buyer.buy(request)
        except Unusable as error:
            # A refusal is a wrong answer, which a rerun must not be able to roll again.
            refusal = self.api.refusal(error.message) if error.kind == "refusal" else None
            if refusal is None:
                return self.give_up(request.key, error)
            body, latency = refusal, error.latency or 0.0
        return self._keep(request.key, body, latency)

    def keep_from_batch(self, request: Request, body: str) -> None:
        reply = self._read(body)
        assert reply is not None  # the batch has checked
        usage = self._usage(reply, batch=True)
        self.traffic.budget.charge(self.buyer.note_paid(usage, self.buyer.worst_cost([request], batch=True)))
        if spoiled := self.api.spoiled(request, reply):
            self.give_up(request.key, spoiled)
        else:
            self._keep(request.key, body, latency=None)
            self._from_batch.add(request.key)

    def give_up(self, key: str, error: Unusable) -> NoAnswer:
        self.traffic.calls += 1
        self._given_up[key] = NoAnswer(error.with_traceback(None))  # its frames hold the whole request
        return self._given_up[key]

    def _keep(self, key: str, body: str, latency: float | None) -> Answer[T]:
        self.traffic.calls += 1
        return self._answer(self.cache.put(key, body, latency))

    def _answer(self, cached: CachedReply) -> Answer[T]:
        reply = self._read(cached.body)
        assert reply is not None  # only an answer is stored or looked up
        return Answer(reply, cached.latency, self._usage(reply, batch=cached.latency is None))

    def _usage(self, reply: T, *, batch: bool) -> Usage | None:
        usage = self.api.usage(reply)
        return usage._replace(batch=True, tier=None) if usage and batch else usage
