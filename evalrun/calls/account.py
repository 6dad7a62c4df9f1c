"""What all the runs of one command share."""

import math

from evalrun.calls.budget import Budget
from evalrun.core.errors import Halt


class Account:
    def __init__(self, max_cost: float | None = None) -> None:
        self.budget = Budget(max_cost)
        self.answered: set[str] = set()  # the servers that have shown that they exist
        self.asked = 0
        self.may_ask: float = math.inf  # in all

    def count_a_request(self) -> None:
        """One that the cache answers counts too, so that a resumed command ends where it would have."""
        if self.asked >= self.may_ask:
            raise Halt("max_calls", "--max-calls is used up. Raise it, and run the same command again.")
        self.asked += 1
