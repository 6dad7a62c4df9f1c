"""Buys one reply from the server, within the budget and with a cap on its tokens that the server takes."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from evalrun.calls.api import Api
from evalrun.calls.cache import Cache
from evalrun.calls.endpoint import Endpoint
from evalrun.calls.faults import CapTooHigh
from evalrun.calls.reply_cap import LOWEST, CapSearch, ReplyCaps
from evalrun.calls.request import Call, Load, Request
from evalrun.calls.traffic import Traffic
from evalrun.core.errors import Halt, Unusable
from evalrun.core.threads import in_thread
from evalrun.records import Usage

if TYPE_CHECKING:
    from evalrun.calls.client import Client, Response

T = TypeVar("T")


class Buyer(Generic[T]):
    """`read` is the API's, with a memory of the latest bodies."""

    def __init__(
        self, api: Api[T], endpoint: Endpoint, traffic: Traffic, cache: Cache, read: Callable[[str], T | None]
    ) -> None:
        self._api = api
        self._endpoint = endpoint
        self._traffic = traffic
        self._cache = cache
        self._budget = traffic.budget
        self._read = read
        self._client: Client | None = None
        self._paid: Counter[Usage | None] = Counter()  # the replies that this run bought
        self._most_over = 0.0  # what a reply has cost beyond its worst case, at a server that ignores the cap
        self._tiered: bool | None = None  # whether any reply that it bought has named a service tier
        self.caps = ReplyCaps(api.cap)

    @property
    def client(self) -> "Client":
        if self._client is None:
            from evalrun.calls.client import Client  # a fully cached run needs no HTTP stack

            self._client = Client(self._endpoint, self._traffic)
        return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def buy(self, request: Request) -> "Response":
        """Raises `Unusable` for a request that got no answer, and `Halt` if the run must stop."""
        api = self._api
        search = CapSearch(self.caps)
        while True:
            try:
                response, reply = await self.client.retries.run(lambda: self._try(request, search))
            except CapTooHigh as error:
                if not api.may_lower_cap:
                    raise
                search.after_refusal(error)
                continue
            if spoiled := api.spoiled(request, reply):
                raise spoiled
            usage = api.usage(reply)
            cut_off = api.may_lower_cap and api.is_cut_off(reply)
            if search.accepts(usage.output if usage else 0, cut_off=cut_off):
                return response

    async def _try(self, request: Request, search: CapSearch) -> tuple["Response", T]:
        api = self._api
        client = self.client

        def load() -> Load:
            thrifty = api.may_lower_cap and client.quotas.short_of_tokens
            return api.load(request, search.next(short_of_tokens=thrifty))

        wasted: list[Usage] = []  # by a reply that is no answer

        def accept(body: str) -> bool:
            if self.is_answer(body):
                return True
            usage = api.usage_without_an_answer(body)
            if usage and usage.output:
                wasted.append(usage)
            return False

        worst = await self._reserve(request)
        cost = 0.0
        try:
            whole = await _filled_in(request)
            turn = await client.turn(load)
            cost = worst  # unless it turns out otherwise, since a call that is abandoned may be billed
            body = whole.body if search.last == api.cap else api.with_cap(whole, search.last)
            response = await client.exchange(Call(api.path, body, accept=accept), turn)
            reply = self._read(response.text)
            assert reply is not None  # or it would not have been accepted
            cost = self.note_paid(api.usage(reply), worst)
            return response, reply
        except Halt:
            cost = 0.0
            raise
        except Unusable as error:
            if wasted:
                error.may_be_billed = True
                cost = self.note_paid(wasted[0], worst)
            elif not error.may_be_billed:
                cost = 0.0
            raise
        finally:
            self._budget.settle(worst, cost)

    def is_answer(self, body: str) -> bool:
        return self._read(body) is not None

    async def _reserve(self, request: Request) -> float:
        await self._cache.check_before_paying()
        while True:
            worst = self.worst_cost([request], batch=False)
            if await self._budget.reserve(worst):
                return worst
            # A reply that came during the wait may have shown that the server has no dearer tier.
            if self.worst_cost([request], batch=False) >= worst:
                raise self.over_budget([request], batch=False)

    def worst_cost(self, requests: list[Request], *, batch: bool) -> float:
        """0 with no limit to keep to."""
        if self._budget.limit is None:
            return 0.0
        return self._worst_at(self._api.cap, requests, batch) + self._most_over * len(requests)

    def _worst_at(self, cap: int, requests: list[Request], batch: bool) -> float:
        tiered = self._tiered is not False
        return sum(self._api.worst_cost(request, cap, batch=batch, tiered=tiered) for request in requests)

    def note_paid(self, usage: Usage | None, worst: float) -> float:
        """Returns what to charge the budget: the worst case, for a reply that gives no token counts."""
        self._paid[usage] += 1
        if usage and not usage.batch:
            self._tiered = self._tiered or usage.tier is not None
        cost = None if self._budget.limit is None else self._cost(usage)
        if cost is None:
            return worst
        self._most_over += max(0.0, cost - worst)
        return cost

    def over_budget(self, requests: list[Request], *, batch: bool) -> Halt:
        """For a call or a batch that does not fit, with what would."""
        cap = self._api.cap
        left = max(0.0, self._budget.left)
        worst = self.worst_cost(requests, batch=batch)
        # Another cap makes other requests, so a run of direct calls would begin again.
        room = left if batch else self._traffic.budget_at_start - self._likely_total(requests[0])
        inputs = self._worst_at(0, requests, batch)
        for_each_token = self._worst_at(1, requests, batch) - inputs
        fitting = math.floor((room - inputs) / for_each_token) if for_each_token else 0
        advice = "Raise the limit"
        if max(LOWEST, self.caps.longest) <= fitting < cap:
            advice += f", or set max_tokens to {fitting} or less"
        return Halt(
            "max_cost",
            f"{'the batch' if batch else 'a call'} to {self._api.name} could cost ${worst:.4g} with "
            f"max_tokens {cap}, and ${left:.4g} of --max-cost ${self._budget.limit:g} is left. {advice}.",
        )

    def _likely_total(self, request: Request) -> float:
        """What all of the run's calls would cost, if they are like those so far or else like this one."""
        spent = self.spent()
        each = spent / self._paid.total() if spent else self.guess_cost([request], batch=False)
        return (each or 0) * self._traffic.planned

    def _cost(self, usage: Usage | None) -> float | None:
        price = self._api.price
        return price.cost(usage) if price and usage else None

    def guess_cost(self, requests: list[Request], *, batch: bool) -> float | None:
        price = self._api.price
        if price is None:
            return None
        return sum(price.cost(self._api.guess_usage(one)._replace(batch=batch)) for one in requests)

    def spent(self) -> float | None:
        """What this run paid, or None if the cost of any reply is unknown."""
        total = 0.0
        for usage, times in list(self._paid.items()):  # a copy, since an interrupted run may still add one
            cost = self._cost(usage)
            if cost is None:
                return None
            total += cost * times
        return total


async def _filled_in(request: Request) -> Request:
    """On another thread, or reading the files would count as the latency of the calls in flight."""
    return await asyncio.wrap_future(in_thread(request.filled_in)) if request.files else request
