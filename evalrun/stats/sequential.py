"""A test on a finite population that stays valid however often it looks.

It is the prior-to-posterior ratio of Waudby-Smith and Ramdas (2020, arXiv 2006.04347), with a uniform prior.
"""

import math

from evalrun.stats.basic import log_choose


def ruled_out(successes: int, size: int, hits: int, seen: int, alpha: float) -> bool:
    """Whether `hits` in `seen` draws without replacement rule out `successes` in a population of `size`."""
    likelihood = (
        log_choose(successes, hits) + log_choose(size - successes, seen - hits) - log_choose(size, seen)
    )
    # Under a uniform prior, each number of hits is equally likely: 1 / (seen + 1).
    return likelihood + math.log(seen + 1) <= math.log(alpha)


def reaches(goal: int, size: int, hits: int, seen: int, alpha: float) -> bool | None:
    """Whether the population holds at least `goal` successes, or None while that is not settled."""
    if hits >= goal:
        return True
    if hits + size - seen < goal:
        return False
    # The likelihood has one peak, so a side is ruled out once its nearest count is.
    if hits * size >= goal * seen:
        return True if ruled_out(goal - 1, size, hits, seen, alpha) else None
    return False if ruled_out(goal, size, hits, seen, alpha) else None
