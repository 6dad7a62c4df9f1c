"""Seeded pairs of runs at accuracy 0.80, in which 10% of the answers flip: 5% each way."""

from collections import Counter
from functools import lru_cache, partial

import numpy

from evalrun.measures import labels
from evalrun.measures.shift import Shift
from evalrun.verdict.requirements import Aim, Rows, rule

MOVES = [(1.0, 1.0), (1.0, 0.0), (0.0, 1.0), (0.0, 0.0)]  # kept, broken, fixed, still wrong


def chances(change=0.0):
    """Of each of MOVES. A loss breaks that many more answers, and a gain fixes that many more."""
    broken, fixed = 0.05 + max(0, -change), 0.05 + max(0, change)
    return [0.8 - broken, broken, fixed, 0.2 - fixed]


def shift_of(spec, clusters):
    shift = Shift(spec)
    for moves, times in clusters:
        shift.add(moves, times)
    return shift


recall_of = lru_cache(maxsize=20_000)(partial(shift_of, labels.RECALL))


def shifts_of(clusters_by_label):
    """The headline and each recall, from each label's count of clusters by the moves of their rows."""
    shifts = {}
    everything = Counter()
    for label, clusters in enumerate(clusters_by_label):
        shifts[f"recall.{label}"] = recall_of(tuple(clusters.items()))
        everything.update(clusters)
    return shifts | {"accuracy": shift_of(labels.ACCURACY, everything.items())}


def trials(sizes, count, *, change=0.0, first_label=0.0, copies=1, seed=0):
    """Yields each trial's clusters by label. Each row is there `copies` times."""
    generator = numpy.random.default_rng(seed)
    table = [chances(change + first_label), *[chances(change)] * (len(sizes) - 1)]
    for drawn in generator.multinomial(sizes, table, (count, len(sizes))).tolist():
        yield [
            {(move,) * copies: times for move, times in zip(MOVES, label, strict=True) if times}
            for label in drawn
        ]


def grouped_trials(sizes, count, together, seed=0):
    """Groups of ten rows, each of which follows its group with the chance `together`."""
    generator = numpy.random.default_rng(seed)
    for _ in range(count):
        by_label = []
        for size in sizes:
            drawn = generator.choice(4, (size // 10, 11), p=chances())
            moves = numpy.where(generator.random((size // 10, 10)) < together, drawn[:, :1], drawn[:, 1:])
            by_label.append(Counter(tuple(MOVES[move] for move in group) for group in moves.tolist()))
        yield by_label


def ruling(trial, require="not-worse", *, grouped=False):
    return rule(require, Aim("accuracy"), shifts_of(trial), Rows(grouped=grouped))


def blocked(some_trials, require="not-worse", *, grouped=False):
    share = numpy.mean([ruling(trial, require, grouped=grouped).status != "passed" for trial in some_trials])
    print(f"blocked: {share:.4f}")
    return share
