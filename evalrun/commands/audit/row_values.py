"""What one row of a pool adds to each measure of an audit.

Each function returns (lowest, highest), which differ if the row's gold label or an answer is unknown. In a
mean the values are 0 and 1, or -1 for a loss. In a proportion a row is a `HIT` or a `MISS`, or 0 if it does
not count. The measures are defined as they are for a run.
"""

from evalrun.commands.audit.evidence import HIGH, LOW, AuditedRow, Range

HIT = 1
MISS = -1


def _exactly(value: int) -> Range:
    return int(value), int(value)


def _is_right(answer: str | None, gold: str | None, *, failed: bool) -> Range:
    """A refusal is wrong whatever the gold label is, but a failed call could have been right."""
    if failed or (gold is None and answer is not None):
        return 0, 1
    return _exactly(answer is not None and answer == gold)


def _hit_if_right(row: AuditedRow) -> Range:
    lowest, highest = accuracy(row)
    return (HIT if lowest else MISS), (HIT if highest else MISS)


# Means over all the rows


def accuracy(row: AuditedRow) -> Range:
    return _is_right(row.answer, row.gold, failed=row.failed)


def share(label: str, row: AuditedRow) -> Range:
    """Whether the row's gold label is `label`."""
    return (0, 1) if row.gold is None else _exactly(row.gold == label)


def error(row: AuditedRow) -> Range:
    """Whether the row got no usable answer, for `error_rate`."""
    return _exactly(row.answer is None)


def coverage(row: AuditedRow) -> Range:
    """Whether the row's answer reaches `min_confidence`."""
    return (0, 1) if row.failed else _exactly(row.covered and row.answer is not None)


# Proportions


def precision(label: str, row: AuditedRow) -> Range:
    return _hit_if_right(row) if row.failed or row.answer == label else (0, 0)


def recall(label: str, row: AuditedRow) -> Range:
    if row.gold is None and not row.failed:
        return (0, HIT) if row.answer == label else (MISS, 0)
    return _hit_if_right(row) if row.gold in (label, None) else (0, 0)


def jaccard(label: str, row: AuditedRow) -> Range:
    """A hit for a true positive, and a miss for a false positive or a false negative. F1 follows from it."""
    return precision(label, row) if row.failed or row.answer == label else recall(label, row)


def covered_accuracy(row: AuditedRow) -> Range:
    """A row counts if its answer reaches `min_confidence`, or if it has an error."""
    return _hit_if_right(row) if row.covered or row.answer is None else (0, 0)


def accuracy_in_scope(reject_label: str, row: AuditedRow) -> Range:
    """A row counts unless it expects the reject label."""
    if row.gold == reject_label:
        return 0, 0
    if row.gold is None and not row.failed and row.answer in (None, reject_label):
        return MISS, 0
    return _hit_if_right(row)


def false_rejection(reject_label: str, row: AuditedRow) -> Range:
    """A row counts unless it expects the reject label, and is a hit if it got that label."""
    if row.failed:
        return MISS, HIT
    if row.gold is None:
        return (0, HIT) if row.answer == reject_label else (MISS, 0)
    if row.gold == reject_label:
        return 0, 0
    return _exactly(HIT if row.answer == reject_label else MISS)


# Means for a comparison of two classifiers


def disagreement(row: AuditedRow) -> Range:
    return (0, 1) if row.failed or row.earlier_failed else _exactly(row.answer != row.earlier)


def gain(reject_label: str | None, row: AuditedRow) -> Range:
    """1 if only the later answer is right, and -1 if only the earlier is. A row to be rejected gives 0."""
    if disagreement(row) == (0, 0) or (row.gold is not None and row.gold == reject_label):
        return 0, 0
    later = _is_right(None if row.answer == reject_label else row.answer, row.gold, failed=row.failed)
    earlier = _is_right(
        None if row.earlier == reject_label else row.earlier, row.gold, failed=row.earlier_failed
    )
    return later[LOW] - earlier[HIGH], later[HIGH] - earlier[LOW]


def label_gain(label: str, row: AuditedRow) -> Range:
    """1 if `label` gained a right answer, and -1 if it lost one."""
    if row.gold not in (label, None):
        return 0, 0
    lowest, highest = gain(None, row._replace(gold=label))
    return (min(lowest, 0), max(highest, 0)) if row.gold is None else (lowest, highest)


def out_of_scope(reject_label: str, row: AuditedRow) -> Range:
    """Whether the row expects the reject label. Where the two agree, their answer is taken to be right."""
    if row.gold is None and disagreement(row) == (0, 0):
        return _exactly(row.answer == reject_label)
    return share(reject_label, row)
