"""What the caller chooses for one run, beyond its config."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evalrun.analysis.compare import check_requirement
from evalrun.config.source import Assignment
from evalrun.core.errors import Problems
from evalrun.records import Run


@dataclass(frozen=True, kw_only=True)
class Options:
    overrides: Sequence[Assignment] = ()
    variant: str | None = None
    limit: int | None = None
    split: str = "dev"
    reveal: bool = False
    traceback: bool = False
    cache: bool = True
    retry_errors: bool = False
    max_cost: float | None = None
    early: bool = False
    batch: bool = False
    shard: tuple[int, int] | None = None
    against: str | Run | None = None
    require: str | None = None
    notify: Callable[[str], None] = warnings.warn
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None

    def check(self) -> None:
        problems, shard = Problems(), self.shard
        faults = {
            "--split: write dev or holdout.": self.split not in ("dev", "holdout"),
            "--limit: must be a whole number, at least 1.": self.limit is not None
            and not (isinstance(self.limit, int) and self.limit >= 1),
            "--max-cost: must be 0 or more.": self.max_cost is not None and not 0 <= self.max_cost < math.inf,
            "--shard: write it as 2/8, counting from 1.": shard and not 1 <= shard[0] <= shard[1],
            "--require needs a run to compare with. Add --against RUN.": self.require
            and self.against is None,
            "--against: a shard has no verdict. Give it to `evalrun merge`.": shard
            and self.against is not None,
            "--early needs the whole dataset. Drop --shard or --limit.": self.early and (shard or self.limit),
            "--batch buys every answer at once, so --early saves nothing. Drop one.": self.batch
            and self.early,
            "--batch delivers into the cache. Drop --no-cache.": self.batch and not self.cache,
        }
        problems.extend(message for message, found in faults.items() if found)
        with problems.gather():
            check_requirement(self.requirement)
        problems.check()

    @property
    def requirement(self) -> str:
        return self.require or "not-worse"
