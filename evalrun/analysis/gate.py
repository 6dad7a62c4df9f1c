"""From a run's results to its verdict, and to the findings that a reader should not miss."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from evalrun.analysis.measures import measure
from evalrun.core.errors import count, listing
from evalrun.records import Run, Stop, Threshold
from evalrun.stats.basic import at_least


def too_many_errors(budget: int) -> Stop:
    return Stop("max_errors", f"more than {count(budget, 'error')}, the limit of --max-errors.")


def holds(threshold: Threshold, value: float | None) -> bool:
    if value is None:
        return False
    low, high = threshold.min, threshold.max
    return (low is None or at_least(value, low)) and (high is None or at_least(high, value))


def judge(run: Run, settled: Mapping[str, bool | None] | None = None) -> Run:
    """`settled` holds the early verdict on each threshold, which is about the whole dataset."""
    errors = sum(result.error is not None for result in run.examples)
    metrics, details = measure(run)
    counts = {**run.counts, "examples": len(run.examples), "errors": errors}
    run = replace(run, metrics=metrics, details=details, counts=counts)
    run = replace(run, stop=run.stop or _reason_for_no_verdict(run))
    thresholds = []
    for threshold in run.thresholds:
        value = metrics[threshold.metric].value
        passed = holds(threshold, value) if settled is None else settled[threshold.metric]
        thresholds.append(replace(threshold, value=value, passed=passed if run.complete else None))
    run = replace(run, thresholds=thresholds)
    return replace(run, findings=list(_findings(run)))


def _reason_for_no_verdict(run: Run) -> Stop | None:
    if run.counts["errors"] > run.config["max_errors"]:
        return too_many_errors(run.config["max_errors"])
    if len(run.examples) < run.counts["planned"]:
        return Stop("unfinished", "some examples were not scored.")
    # An input that the input schema turned away says nothing about the classifier.
    answered = (
        not attempt.error and not attempt.prediction.unasked
        for result in run.examples
        for attempt in result.attempts
    )
    return None if run.shard or any(answered) else Stop("no_answers", "nothing was answered.")


def _findings(run: Run) -> Iterator[str]:
    metrics, details = run.metrics, run.details
    if run.complete:
        yield from _on_quality(run)
    if missing := details.get("confidence", {}).get("missing"):
        yield f"{count(missing, 'answer')} gave no confidence, so brier, ece and auroc are undefined."
    if details.get("batch_replies"):
        yield f"{count(details['batch_replies'], 'answer')} came from a batch: half price, and no latency."
    if undefined := [threshold.metric for threshold in run.missed if threshold.value is None]:
        fix = " For cost_usd, set classifier.price." if "cost_usd" in undefined and not run.price else ""
        yield f"Undefined on these rows, which fails its threshold: {listing(undefined)}.{fix}"
    if run.holdout:
        yield f"{count(run.holdout['tried'], 'different classifier')} tried on this holdout so far." + (
            " Each further one makes it less of a fair test." if run.holdout["tried"] > 1 else ""
        )
        dev, value = run.holdout["dev"], metrics[run.task.headline].value
        if dev is None:
            yield "No complete dev run of this classifier is saved, so there is no gap to show."
        elif value is not None:
            yield (
                f"Gap to dev: {run.task.headline} {value - dev['value']:+.3f} "
                f"(holdout {value:.3f}, dev {dev['value']:.3f} in run {dev['run']})."
            )


def _on_quality(run: Run) -> Iterator[str]:
    metrics = run.metrics
    if run.task.label_field and (baseline := metrics["baseline"].value) is not None:
        always = f"always answering '{run.details['baseline_label']}' scores {baseline:.3f}"
        if at_least(baseline, metrics["accuracy"].value or 0):
            yield f"The model does not beat the baseline: {always}."
        elif baseline >= (metrics["accuracy"].low or 0):
            yield f"The lead over the baseline is within noise: {always}."
    never = [
        name.removeprefix("precision.")
        for name, precision in metrics.items()
        if name.startswith("precision.")
        and precision.value is None
        and metrics.get(f"f1{name[9:]}", precision).n
    ]
    if never:
        yield f"Never predicted: {listing(never)}."
    close = [
        threshold.metric
        for threshold in run.thresholds
        if (found := metrics[threshold.metric]).low is not None
        and found.high is not None
        and any(
            bound is not None and found.low < bound < found.high for bound in (threshold.min, threshold.max)
        )
    ]
    if close:
        yield f"The threshold lies inside the 95% interval, so other rows could flip it: {listing(close, 6)}."
