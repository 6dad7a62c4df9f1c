"""The report of one run."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from evalrun.core.errors import count, duration, listing
from evalrun.measures import execution
from evalrun.reports import comparison, examples, label_sections, measure_sections
from evalrun.reports.blocks import FEW, TONES, Block, Check, Either, Table, Text, Tone, dollars
from evalrun.reports.report import Report, Section
from evalrun.reports.subject import subject
from evalrun.store import writing
from evalrun.verdict.outcomes import ThresholdOutcome
from evalrun.verdict.run import Run

_RESULTS = {True: "pass", False: "FAIL", None: "no verdict"}
_TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: ""}


def of_run(run: Run, view: examples.View) -> Report:
    numbers = [
        measure_sections.headline(run),
        label_sections.recall(run),
        label_sections.confusion(run),
        measure_sections.other_measures(run),
        measure_sections.calibration(run),
    ]
    if not run.examples:
        numbers = [_only_on_the_page(section) for section in numbers]
    compared = run.decision.comparison
    sections = [*numbers, examples.listing(run, compared, view), examples.errors(run, view)]
    if compared:
        sections.append(comparison.section(compared, run, view))
    sections += [
        Section("calls", "", list(_calls(run))),
        Section("notes", "Gate", list(_notes(run))),
        Section("thresholds", "Gate", [*_thresholds(run), *checks(run)]),
    ]
    if compared and compared.verdict not in run.verdict and not run.decision.stop:
        alone = Text(f"The comparison alone: {compared.verdict}", gap=True)
        sections.append(Section("detail", "", [Either(page=[], text=[alone])]))
    return Report(
        title=run.setup.title,
        subject=subject(run),
        verdict=run.verdict,
        code=run.exit_code,
        tone=TONES[run.status] if run.gated or run.decision.stop else "strong",
        sections=sections,
        json=lambda: writing.encode(run),
        run=run,
    )


def _only_on_the_page(section: Section) -> Section:
    return section._replace(contents=[Either(page=list(section.for_page()), text=[])])


def checks(run: Run) -> Iterator[Check]:
    title = run.setup.title
    decision = run.decision
    for outcome in decision.thresholds:
        name = f"{outcome.metric} {outcome.threshold.requirement}"
        if outcome.passed is None:
            yield Check(title, name, "skipped", str(outcome))
        else:
            yield Check(title, name, "passed" if outcome.passed else "failure", str(outcome))
    if decision.stop:
        yield Check(title, "the run completes", "error", run.verdict)
        return
    if decision.unsettled:
        yield Check(title, "every threshold is settled", "error", decision.unsettled)
    if decision.comparison:
        yield comparison.check(title, decision.comparison)
    elif not decision.thresholds:
        yield Check(title, "thresholds", "skipped", run.verdict)


def _thresholds(run: Run) -> Iterator[Block]:
    """Each threshold, but for a line that covers many measures: its misses, and the lowest of the rest."""
    outcomes = run.decision.thresholds
    sizes = Counter(outcome.threshold.line for outcome in outcomes)
    listed: list[tuple[str, ThresholdOutcome]] = []
    summed_up = defaultdict(list)
    for outcome in outcomes:
        line = outcome.threshold.line
        if sizes[line] > FEW and outcome.passed is not False:
            summed_up[line, outcome.passed].append(outcome)
        else:
            listed.append((outcome.metric, outcome))
    for (line, _), group in summed_up.items():
        lowest = min(group, key=lambda outcome: outcome.value or 0)
        listed.append((f"{line} (lowest of {len(group)} more)", lowest))
    if listed:
        rows = [
            [name, one.shown_value, one.threshold.requirement, _RESULTS[one.passed]] for name, one in listed
        ]
        tones = [_TONES[one.passed] for _, one in listed]
        yield Table("", ["threshold", "value", "needs", "result"], rows, tones, words=(0, 2, 3))


def _calls(run: Run) -> Iterator[Block]:
    yield Text(f"Run {run.id}: {', '.join(_what_it_took(run))}", "dim", gap=True)
    classifier = ", ".join(_what_the_classifier_takes(run))
    if classifier:
        yield Text(f"Classifier: {classifier}", "dim")


def _what_it_took(run: Run) -> Iterator[str]:
    counts = run.log.counts
    spend = run.log.spend
    if counts.calls or counts.cached:
        yield count(counts.calls, "call")
    if counts.cached:
        yield f"{counts.cached:,} cached (up to {duration(spend.oldest_cached_seconds or 0)} old)"
    if counts.shared:
        yield f"{counts.shared:,} shared"
    if counts.retries:
        yield f"{counts.retries:,} retries"
    if spend.usd is not None:
        yield f"this run spent {dollars(spend.usd)}"
    yield f"{spend.seconds:.1f} s"


def _what_the_classifier_takes(run: Run) -> Iterator[str]:
    measures = run.measures
    if run.log.served:
        yield f"answered by {listing(run.log.served, 3)}"
    tokens = measures.details.tokens
    if tokens:
        yield f"{tokens.input + tokens.cache_read + tokens.cache_write:,} tokens in, {tokens.output:,} out"
        yield f"cost {dollars(measures.get(execution.COST).value)}"
    median = measures.get(execution.LATENCY_P50).value
    if median is not None:
        yield f"latency p50 {median:.3f} s, p95 {measures.get(execution.LATENCY_P95).value:.3f} s"


def _notes(run: Run) -> Iterator[Block]:
    lines = [*run.log.notes, *run.decision.findings]
    stop = run.decision.stop
    if stop and stop.detail:
        lines.append(f"What stopped the run: {stop.detail}")
    if stop and stop.by_signal:
        lines.append(
            "Finished examples are kept in the run file. A rerun calls the API only for what is not cached."
        )
    for index, line in enumerate(lines):
        yield Text(line, "warn", gap=index == 0)
