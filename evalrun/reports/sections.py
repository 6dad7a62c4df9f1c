"""The sections of a run's report."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from evalrun.config.thresholds import BUILT_IN
from evalrun.core.errors import count, duration, listing
from evalrun.records import Measure, Run, Threshold
from evalrun.reports.blocks import Block, Table, Text, Tone, amount, dollars, interval, number

FEW = 12  # more rows than this are sorted worst first, or summed up
WIDTH = 80
_CONFIDENCE = ("brier", "ece", "auroc")
_INTERVAL = "95% interval"


def classifier(run: Run) -> str:
    settings = run.config["settings"]["classifier"]
    name = settings.get("model") or settings.get("function", {}).get("name", "")
    return f"{settings['provider']} {name}".strip()


def subject(run: Run) -> str:
    size = count(run.counts["examples"], "example")
    if run.counts["examples"] < run.counts["planned"]:
        size = f"{run.counts['examples']:,} of {run.counts['planned']:,} examples"
    parts = [classifier(run), size]
    parts += [f"a seeded sample of {run.sample['of']:,}"] if run.sample else []
    parts += [f"{run.split} split"] if run.split else []
    parts += [f"{run.task.repeats} repeats"] if run.task.repeats > 1 else []
    return ", ".join(parts)


def headline(run: Run) -> Iterator[Block]:
    name = run.task.headline
    found = run.metrics[name]
    if found.value is not None:
        text = f"{name} {found.value:.3f} (95%: {interval(found)})"
        if run.task.label_field:
            baseline = number(run.metrics["baseline"].value)
            text += f"   baseline {baseline} (always {run.details['baseline_label']})"
        yield Text(text, "strong", gap=True)


def _missed(run: Run, *names: str) -> Tone:
    return "bad" if any(threshold.metric in names for threshold in run.missed) else ""


def recalls(run: Run) -> list[tuple[str, str, Measure]]:
    """(label, the name of its recall, that recall), worst first when there are many."""
    rows = [(name[7:], name, found) for name, found in run.metrics.items() if name.startswith("recall.")]
    if len(rows) > FEW:
        rows.sort(key=lambda row: 2 if row[2].value is None else row[2].value)
    if "rejection_recall" in run.metrics:
        rows.append(
            (f"{run.task.reject_label} (reject)", "rejection_recall", run.metrics["rejection_recall"])
        )
    return rows


def labels(run: Run) -> Iterator[Block]:
    rows, tones = [], []
    for label, name, recall in recalls(run):
        others = [f"{kind}.{label}" for kind in ("precision", "f1")]
        values = (number(run.metrics.get(other, Measure(None)).value) for other in others)
        rows.append([label, f"{recall.n:,}", number(recall.value), interval(recall), *values])
        tones.append(_missed(run, name, *others))
    if rows:
        header = ["label", "support", "recall", _INTERVAL, "precision", "F1"]
        yield Table("Labels, lowest recall first" if len(rows) > FEW + 1 else "", header, rows, tones)


def matrix(run: Run) -> tuple[list[str], list[str | None], dict[tuple[str, str | None], float]]:
    """The expected labels, the predicted ones (None for an error), and the weight of each pair."""
    cells = {(gold, answer): weight for gold, answer, weight in run.details.get("confusion", ())}
    golds, answers = {gold for gold, _ in cells}, {answer for _, answer in cells}
    order = run.task.all_labels
    columns: list[str | None] = [label for label in order if label in golds | answers]
    return [label for label in order if label in golds], columns + [None] * (None in answers), cells


def confusion(run: Run) -> Iterator[Block]:
    golds, answers, cells = matrix(run)
    header = ["", *(answer or "(error)" for answer in answers)]
    if cells and len(answers) <= FEW:
        rows = [[gold, *(amount(cells.get((gold, answer), 0)) for answer in answers)] for gold in golds]
        if sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)) <= WIDTH + 2:
            yield Table("Confusion (rows: expected; columns: predicted)", header, rows)
            return
    yield from confused_pairs(run)


def confused_pairs(run: Run) -> Iterator[Block]:
    wrong = [(pair, weight) for pair, weight in matrix(run)[2].items() if pair[0] != pair[1]]
    if worst := sorted(wrong, key=lambda item: -item[1])[:10]:
        rows = [[gold, answer or "(error)", amount(weight)] for (gold, answer), weight in worst]
        yield Table("Most confused pairs", ["expected", "predicted", "rows"], rows, words=(0, 1))


def _table(run: Run, heading: str, names: list[str], strip: str = "") -> Iterator[Block]:
    rows = [
        [name.removeprefix(strip), number(found.value, name), interval(found), f"{found.n:,}"]
        for name in names
        if (found := run.metrics[name])
    ]
    if rows:
        value = run.task.headline if heading == "slice" else "score" if heading == "field" else "value"
        header = [heading, value, _INTERVAL if any(row[2] for row in rows) else "", "rows"]
        yield Table("", header, rows, [_missed(run, name) for name in names])


def shown_names(run: Run) -> list[str]:
    """What the config chose to show, or a default; the user's own metrics either way."""
    usual = ["macro_f1", "mcc", *([] if run.plain else ["score", "pass_rate"])]
    always = ["rejection_recall", "false_rejection_rate", "consistency"]
    own = [name for name in run.metrics if name.partition(".")[0] not in BUILT_IN]
    return [
        name for name in dict.fromkeys([*(run.config["show"] or usual), *always, *own]) if name in run.metrics
    ]


def measures(run: Run) -> Iterator[Block]:
    elsewhere = (run.task.headline, "baseline", *_CONFIDENCE)
    yield from _table(run, "measure", [name for name in shown_names(run) if name not in elsewhere])
    if not run.task.label_only:
        yield from _table(run, "field", [name for name in run.metrics if name.startswith("field.")], "field.")
    yield from _table(run, "slice", [name for name in run.metrics if name.startswith("slice.")], "slice.")
    if disputed := run.details.get("disputed"):
        found = {name: Measure(**values) for name, values in disputed.items()}
        rows = [[name, number(one.value), interval(one), f"{one.n:,}"] for name, one in found.items()]
        yield Table("", ["labels", "right", _INTERVAL, "rows"], rows)
    if flaky := run.details.get("flaky"):
        yield Text(f"Flaky examples, whose repeats disagree ({len(flaky):,}): {listing(flaky)}", gap=True)


def confidence(run: Run, *, always: bool = False) -> Iterator[Block]:
    details, chosen = run.details.get("confidence", {}), run.config["show"]
    if "reliability" not in details or (chosen and not always and not set(chosen) & set(_CONFIDENCE)):
        return
    beside = (
        f"a constant confidence would score {details['constant_brier']:.3f}",
        f"perfect calibration would show {details['calibrated_ece']:.3f} on this many rows",
        "0.5 is chance",
    )
    rows = [
        [name, number(run.metrics[name].value), note] for name, note in zip(_CONFIDENCE, beside, strict=True)
    ]
    yield Table(
        "Confidence",
        ["measure", "value", "beside"],
        rows,
        [_missed(run, name) for name in _CONFIDENCE],
        (0, 2),
    )
    rows = [
        [
            f"{cell['low']:.1f} to {cell['high']:.1f}",
            amount(cell["n"]),
            number(cell["confidence"]),
            number(cell["accuracy"]),
        ]
        for cell in details["reliability"]
    ]
    yield Table("Reliability", ["confidence", "rows", "stated", "right"], rows)
    rows = [
        [f"{cut['cut_off']:.2f}", f"{cut['share']:.1%}", number(cut["accuracy"])]
        for cut in details["coverage"]
    ]
    yield Table("Accuracy against coverage", ["keep at or above", "coverage", "accuracy"], rows)


def outcome(threshold: Threshold) -> str:
    return {True: "pass", False: "FAIL", None: "no verdict"}[threshold.passed]


def thresholds(run: Run) -> Iterator[Block]:
    """Each threshold, but for a line that covers many measures: its misses, and the lowest that held."""
    rows, tones = [], list[Tone]()
    sizes, held = Counter(threshold.line for threshold in run.thresholds), defaultdict(list)
    for threshold in run.thresholds:
        if sizes[threshold.line] > FEW and threshold.passed is not False:
            held[threshold.line].append(threshold)
        else:
            rows.append([threshold.metric, threshold.shown_value, threshold.bounds, outcome(threshold)])
            tones.append("bad" if threshold.passed is False else "good" if threshold.passed else "")
    for line, group in held.items():
        lowest = min(group, key=lambda threshold: threshold.value or 0)
        rows.append(
            [f"{line} (lowest of {len(group)} more)", lowest.shown_value, lowest.bounds, outcome(lowest)]
        )
        tones.append("good" if lowest.passed else "")
    if rows:
        yield Table("", ["threshold", "value", "needs", "result"], rows, tones, (0, 2, 3))


def calls(run: Run) -> Iterator[Block]:
    counts, spend, metrics = run.counts, run.spend, run.metrics
    parts = [count(counts["calls"], "call")] if counts["calls"] or counts["cached"] else []
    if counts["cached"]:
        parts.append(
            f"{counts['cached']:,} cached (up to {duration(spend['oldest_cached_seconds'] or 0)} old)"
        )
    parts += [f"{counts[kind]:,} {kind}" for kind in ("shared", "retries") if counts[kind]]
    parts += [f"this run spent {dollars(spend['usd'])}"] if spend["usd"] is not None else []
    yield Text(
        f"Run {run.id}: {', '.join([*parts, format(spend['seconds'], '.1f') + ' s'])}", "dim", gap=True
    )
    parts = []
    if tokens := run.details.get("tokens"):
        sent = tokens["input"] + tokens["cache_read"] + tokens["cache_write"]
        parts += [
            f"{sent:,} tokens in, {tokens['output']:,} out",
            f"cost {dollars(metrics['cost_usd'].value)}",
        ]
    if (median := metrics["latency_p50"].value) is not None:
        parts.append(f"latency p50 {median:.3f} s, p95 {metrics['latency_p95'].value:.3f} s")
    if parts:
        yield Text(f"Classifier: {', '.join(parts)}", "dim")


def notes(run: Run) -> Iterator[Block]:
    lines = [*run.notes, *run.findings]
    if run.stop and run.stop.detail:
        lines.append(f"What stopped the run: {run.stop.detail}")
    if run.stop and run.stop.kind in ("interrupted", "terminated"):
        lines.append(
            "Finished examples are kept in the run file. A rerun calls the API only for what is not cached."
        )
    for index, line in enumerate(lines):
        yield Text(line, "warn", gap=not index)
