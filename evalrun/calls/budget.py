"""The spending limit, which holds a call back until its worst case fits."""

import asyncio
import math
from collections.abc import Callable
from typing import NamedTuple

from evalrun.stats.basic import at_least

ROUNDING = 1e-9  # the share by which a sum of costs may pass the limit and still fit


class Reservation(NamedTuple):
    """What one call takes from the budget while it is in flight, in USD."""

    worst: float  # its worst case, which must fit even if it goes alone
    held: float  # what must fit if it goes beside other calls: more, where the worst case is an estimate


class Budget:
    """`--max-cost`, in USD. One serves all the runs of a command."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self._reserved: list[float] = []
        self._released = asyncio.Event()

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else self.limit * (1 + ROUNDING) - self.spent

    @property
    def overspent(self) -> bool:
        return self.limit is not None and not at_least(self.limit, self.spent)

    def charge(self, cost: float) -> None:
        self.spent += cost

    async def reserve(self, needed: Callable[[], Reservation]) -> Reservation | None:
        """Waits until a call fits beside those in flight. Returns None if it does not fit even alone.

        `needed` is asked again after each wait, since a reply may have changed the worst case.
        """
        reservation = needed()
        while self._reserved and sum(self._reserved) + reservation.held > self.left:
            await self._released.wait()
            reservation = needed()
        if reservation.worst > self.left:
            return None
        self._reserved.append(reservation.held)
        return reservation

    def settle(self, reservation: Reservation, cost: float) -> None:
        """Replaces a reservation with what the call cost."""
        self._reserved.remove(reservation.held)
        self.charge(cost)
        self._released.set()
        self._released.clear()
