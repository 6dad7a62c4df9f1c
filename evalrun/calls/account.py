"""What all the runs of one command share."""

from evalrun.calls.budget import Budget


class Account:
    def __init__(self, max_cost: float | None = None) -> None:
        self.budget = Budget(max_cost)
        self.answered: set[str] = set()  # the servers that have shown that they exist
