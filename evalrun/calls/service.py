"""One HTTP API, asked through the cache and the budget. What its replies mean is the `Api`'s business."""

import asyncio
import hashlib
import math
from abc import ABC, abstractmethod
from collections import Counter
from functools import lru_cache
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from evalrun.calls.cache import CachedReply
from evalrun.calls.endpoint import Endpoint
from evalrun.calls.request import Call, Request
from evalrun.calls.traffic import Traffic
from evalrun.core.errors import Unusable, duration
from evalrun.core.jsontext import dumps
from evalrun.records import Price, Usage

if TYPE_CHECKING:
    from evalrun.calls.client import Client

T = TypeVar("T")
KEY_LENGTH = 40  # hex digits; it must fit a batch item's id
DAY = 86400


class Api(ABC, Generic[T]):
    """What a service must know of an API. Only `read` is needed for one that has no price."""

    name = ""  # for a message about its price
    path = ""  # beneath the endpoint's URL
    path_in_key = True  # of the cache, since a path may name the model
    first_call_alone = False  # so that the server can cache what all the requests share

    @abstractmethod
    def read(self, body: str) -> T | None:
        """None if the body is no answer, as when a 200 holds an error. Such a body is never cached."""

    def is_usable(self, reply: T) -> bool:
        """One that is not is cached all the same, and asked for again only under `--retry-errors`."""
        return True

    def look_up_price(self) -> None:
        """Called before the first call, in case finding the price takes time."""

    @property
    def price(self) -> Price | None:
        return None

    def usage(self, reply: T) -> Usage | None:
        return None

    def guess_usage(self, request: Request) -> Usage:
        """What a request is likely to use."""
        return Usage(0, 0)

    def least_usage(self, request: Request) -> Usage:
        """The tokens of a request's own input, which are paid for even if the server caches the prompt."""
        return Usage(0, 0)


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
        self._client: Client | None = None
        self._paid: Counter[Usage | None] = Counter()  # the replies that this run bought
        self._dearest: float | None = None
        self._given_up: dict[str, NoAnswer] = {}
        self._from_batch: set[str] = set()  # counted as calls, and not yet handed out
        self._pending: dict[str, asyncio.Event] = {}
        self._first_call = asyncio.Lock() if api.first_call_alone else None

    @property
    def client(self) -> "Client":
        if self._client is None:
            from evalrun.calls.client import Client  # a fully cached run needs no HTTP stack

            self._client = Client(self.endpoint, self.traffic)
        return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def request(self, body: bytes, repeat: int) -> Request:
        key = self._identity.copy()
        key.update(b"%b%d" % (body, repeat))
        return Request(key.hexdigest()[:KEY_LENGTH], body)

    async def fetch(self, request: Request) -> Answer[T] | NoAnswer:
        """The reply from the cache, or else from the server. Identical requests share one call."""
        key = request.key
        while key in self._pending:
            await self._pending[key].wait()
        if key in self._given_up:
            return self._given_up[key]
        cached = self.look_up(key)
        if cached:
            self._count_reuse(key, cached)
            return self._answer(cached)
        self._pending[key] = asyncio.Event()
        try:
            return await self._call_in_turn(request)
        finally:
            self._pending.pop(key).set()

    def look_up(self, key: str) -> CachedReply | None:
        """A stored reply that this run may use."""
        traffic = self.traffic
        cached = traffic.cache.get(key)
        reply = self._read(cached.body) if cached else None
        if cached is None or reply is None:
            return None
        age = traffic.started - cached.created
        if age > traffic.settings.cache_ttl:
            self._mention_stale(age)
            return None
        from_earlier_run = age > 0
        if traffic.retry_errors and from_earlier_run and not self.api.is_usable(reply):
            return None
        return cached

    def _mention_stale(self, age: float) -> None:
        if not self.traffic.met_stale:
            self.traffic.met_stale = True
            self.traffic.notify(
                f"Cached replies from {duration(age)} ago are past run.cache_ttl, and will be paid for "
                f"again. To reuse them, add --set run.cache_ttl={math.ceil(age / DAY) + 1}d"
            )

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
                        return await self._call_within_budget(request)
                    finally:
                        self._first_call = None
        return await self._call_within_budget(request)

    async def _call_within_budget(self, request: Request) -> Answer[T] | NoAnswer:
        traffic = self.traffic
        if traffic.budget.limit is None:
            return await self._call(request)
        async with traffic.reservations.reserve(lambda: self._estimate(request)):
            answer = await self._call(request)
            if isinstance(answer, Answer):
                cost = self._cost(answer.usage)
                traffic.budget.charge(cost)
                self._dearest = max(self._dearest or 0, cost or 0)
            return answer

    async def _call(self, request: Request) -> Answer[T] | NoAnswer:
        if self.traffic.closing:
            raise asyncio.CancelledError
        call = Call(
            self.api.path,
            request.body,
            accept=self.is_answer,
            on_timeout=lambda: self._charge_unseen(request),
        )
        try:
            response = await self.client.send(call)
        except Unusable as error:
            return self.give_up(request.key, error)
        return self._keep(request.key, response.text, response.latency)

    def is_answer(self, body: str) -> bool:
        return self._read(body) is not None

    def keep_from_batch(self, key: str, body: str) -> None:
        answer = self._keep(key, body, latency=None)
        self.traffic.budget.charge(self._cost(answer.usage))
        self._from_batch.add(key)

    def give_up(self, key: str, error: Unusable) -> NoAnswer:
        self.traffic.calls += 1
        self._given_up[key] = NoAnswer(error.with_traceback(None))  # its frames hold the whole request
        return self._given_up[key]

    def _keep(self, key: str, body: str, latency: float | None) -> Answer[T]:
        answer = self._answer(self.traffic.cache.put(key, body, latency))
        self.traffic.calls += 1
        self._paid[answer.usage] += 1
        return answer

    def _answer(self, cached: CachedReply) -> Answer[T]:
        reply = self._read(cached.body)
        assert reply is not None  # only an answer is stored or looked up
        usage = self.api.usage(reply)
        if usage and cached.latency is None:
            usage = usage._replace(batch=True)
        return Answer(reply, cached.latency, usage)

    def _cost(self, usage: Usage | None) -> float | None:
        price = self.api.price
        return price.cost(usage) if price and usage else None

    def _estimate(self, request: Request) -> float | None:
        """As much as the dearest call so far, or as this one's size suggests."""
        if self._dearest is None:
            return None
        return max(self._dearest, self._cost(self.api.least_usage(request)) or 0)

    def _charge_unseen(self, request: Request) -> None:
        """A request that timed out may be billed all the same."""
        if self.traffic.budget.limit is not None:
            self.traffic.budget.charge(self._estimate(request) or self.guess_cost([request], batch=False))

    def guess_cost(self, requests: list[Request], *, batch: bool) -> float | None:
        price = self.api.price
        if price is None:
            return None
        return sum(price.cost(self.api.guess_usage(one)._replace(batch=batch)) for one in requests)

    def spent(self) -> float | None:
        """What this run paid, or None if the cost of any reply is unknown."""
        total = 0.0
        for usage, times in list(self._paid.items()):  # a copy, since an interrupted run may still add one
            cost = self._cost(usage)
            if cost is None:
                return None
            total += cost * times
        return total
