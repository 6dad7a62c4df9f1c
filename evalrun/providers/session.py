"""What all the calls of one run share: the cache, the pace, the counts and the spending limit."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from evalrun.calls.cache import Cache
from evalrun.calls.pacing import Pacer
from evalrun.config.settings import RunSettings
from evalrun.core.errors import Halt

if TYPE_CHECKING:
    from evalrun.providers.model import Model


@dataclass
class Session:
    settings: RunSettings
    cache: Cache
    notify: Callable[[str], None]
    traceback: bool = False
    retry_errors: bool = False
    max_cost: float | None = None

    started: float = field(default_factory=time.time)
    counts: Counter[str] = field(default_factory=Counter)
    models: list["Model"] = field(default_factory=list)
    pacers: dict[str, Pacer] = field(default_factory=dict)
    oldest: float | None = None  # when the oldest cached reply in use was stored
    closing: bool = False  # no new call may start
    in_flight: int = 0
    slowest: float = 0.0  # the longest that a reply has taken

    spent: float = 0.0
    _reserved: float = 0.0
    _open_calls: int = 0
    _ended_calls: int = 0
    _settled: asyncio.Condition = field(default_factory=asyncio.Condition)

    def pacer(self, server: str) -> Pacer:
        return self.pacers.setdefault(server, Pacer(self.settings.requests_per_minute, self.settings.retries))

    def charge(self, cost: float | None) -> None:
        # A reply of unknown cost could have used up any budget.
        self.spent += float("inf") if cost is None else cost

    @asynccontextmanager
    async def budget(self, estimate: Callable[[], float | None]) -> AsyncIterator[None]:
        """Holds a call back until it and those in flight fit under `max_cost`.

        `estimate` is None until a reply shows what a call costs, and until then calls go one at a time.
        After that no more are in flight than have ended, in case the first replies were unusually cheap.
        """
        if self.max_cost is None:
            yield
            return
        async with self._settled:
            while True:
                cost = estimate()
                fits = self.spent + self._reserved + (cost or 0) <= self.max_cost * (1 + 1e-9)
                if fits and self._open_calls < (1 if cost is None else max(1, self._ended_calls)):
                    break
                if not self._open_calls:
                    unknown = self.spent == float("inf")
                    reason = (
                        "a reply gave no token counts, so it cannot be held to"
                        if unknown
                        else "another call would pass"
                    )
                    raise Halt("max_cost", f"{reason} --max-cost ${self.max_cost:g}.")
                await self._settled.wait()
            self._reserved += cost or 0
            self._open_calls += 1
        try:
            yield
        finally:
            self._reserved -= cost or 0
            self._open_calls -= 1
            self._ended_calls += 1
            async with self._settled:
                self._settled.notify_all()
