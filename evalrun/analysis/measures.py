"""Every measure of a run, and the tables behind them."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict

from evalrun.analysis import pooled, rates
from evalrun.analysis.pooled import Pool
from evalrun.config.thresholds import is_rate
from evalrun.records import Json, Measure, Run
from evalrun.stats import calibration
from evalrun.stats.basic import mean, wilson


def rate(value: float | None, n: float) -> Measure:
    return Measure(None) if value is None else Measure(value, *wilson(value, n), round(n))


def measure(run: Run) -> tuple[dict[str, Measure], Json]:
    task, observe = run.task, rates.observer(run)
    names = ["accuracy"] if task.label_field else []
    names += ["score", "pass_rate", "error_rate"]
    names += ["rejection_recall", "false_rejection_rate"] if task.reject_label is not None else []
    metrics, details = dict.fromkeys(names, Measure(None)), Json()

    for family in pooled.families(run):
        pool = family.pool(run)
        n = round(math.fsum(pool.values()))
        if family is pooled.LABELS:
            n = round(math.fsum(tally.support for tally in pooled.label_tallies(task, pool).values()))
            details |= _label_details(run, pool)
        elif family is pooled.CONFIDENCE:
            details["confidence"] = _confidence_details(pool)
        values = family.values(task, pool)
        metrics |= {name: Measure(value, n=n) for name, value in values.items()}
        tally_of = {pooled.LABELS: pooled.label_tallies, pooled.SETS: pooled.set_tallies}.get(family)
        for label, tally in tally_of(task, pool).items() if tally_of else ():
            metrics[f"recall.{label}"] = Measure(None)  # filled in below, if the label has rows
            metrics[f"precision.{label}"] = rate(values[f"precision.{label}"], tally.predicted)
            metrics[f"f1.{label}"] = Measure(values[f"f1.{label}"], n=round(tally.support))

    seen: Counter[tuple[str, float]] = Counter()
    for result in run.examples:
        seen.update(observe(result).items())
    samples: dict[str, dict[float, int]] = defaultdict(dict)
    for (name, value), rows in seen.items():
        samples[name][value] = rows
    for name, sample in sorted(samples.items()):
        n = sum(sample.values())
        metrics[name] = rate(mean(sample), n) if is_rate(name) else Measure(mean(sample), n=n)
    for threshold in run.thresholds:
        metrics.setdefault(threshold.metric, Measure(None))

    if task.repeats > 1:
        details["flaky"] = [result.id for result in run.examples if not rates.is_consistent(task, result)]
    usages = Counter(attempt.prediction.usage for result in run.examples for attempt in result.attempts)
    if used := [(usage, times) for usage, times in usages.items() if usage]:
        details["tokens"] = {
            kind: sum(getattr(usage, kind) * times for usage, times in used)
            for kind in ("input", "output", "cache_read", "cache_write")
        }
        details["batch_replies"] = sum(times for usage, times in used if usage.batch)
    return metrics, details


def _label_details(run: Run, pool: Pool) -> Json:
    task = run.task
    details: Json = {
        "baseline_label": pooled.best_constant(task, pool)[0],
        "confusion": [
            [gold, answer, round(weight, 6)] for (gold, answer), weight in pooled.confusion(pool).items()
        ],
    }
    if any(also for _, _, also in pool):
        groups: dict[str, list[float]] = {"undisputed": [], "disputed": [], "disputed, first label only": []}
        for result in run.examples:
            example, gold = result.example, task.gold(result.example)
            answers = [task.answer(attempt) for attempt in result.attempts]
            exact = answers.count(gold) / len(answers)
            if others := set(example.also_accept) - {gold}:
                groups["disputed"].append(exact + sum(answer in others for answer in answers) / len(answers))
                groups["disputed, first label only"].append(exact)
            else:
                groups["undisputed"].append(exact)
        details["disputed"] = {
            name: asdict(rate(math.fsum(values) / len(values), len(values)))
            for name, values in groups.items()
            if values
        }
    return details


def _confidence_details(pool: Pool) -> Json:
    if pooled.UNKNOWN in pool or not pool:
        return {"missing": math.ceil(pool.get(pooled.UNKNOWN, 0))}
    accuracy = math.fsum(weight for (_, right), weight in pool.items() if right) / math.fsum(pool.values())
    return {
        "constant_brier": accuracy * (1 - accuracy),
        "calibrated_ece": calibration.calibrated_ece(pool),
        "reliability": [cell._asdict() for cell in calibration.reliability(pool)],
        "coverage": [
            {"cut_off": cut, "share": share, "accuracy": right}
            for cut, share, right in calibration.coverage(pool)
        ],
    }
