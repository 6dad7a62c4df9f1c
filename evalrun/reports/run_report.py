"""The report of one run."""

from collections.abc import Iterator

from evalrun.calls.context import CallCounts
from evalrun.core.errors import count, duration, listing
from evalrun.measures.families import execution
from evalrun.records import Counts, Spend
from evalrun.reports.blocks import TONES, Block, JunitCase, Paragraph, format_dollars
from evalrun.reports.report import Report, Section
from evalrun.reports.sections import (
    allowances,
    annotators,
    comparison,
    examples,
    fields,
    labels,
    measure_changes,
    thresholds,
)
from evalrun.reports.sections import measures as measure_sections
from evalrun.reports.sections.subject import describe_run
from evalrun.store import writing
from evalrun.verdict.run import Run


def run_report(run: Run, view: examples.ViewOptions) -> Report:
    """Build a run's report. `view` says which examples the terminal and Markdown list."""
    compared = run.decision.comparison
    measures = [measure_sections.headline_section(run), *_breakdowns(run)]
    if not run.examples:
        measures = [section.page_only() for section in measures]
    sections = [
        *measures,
        Section("thresholds", "Gate", [*thresholds.threshold_blocks(run), *junit_cases(run)]),
        Section("notes", "Gate", list(_notes(run))),
        examples.errors_section(run, view),
        Section("calls", "", list(_calls(run))),
    ]
    if compared:
        figures = measure_changes.key_figures_section(compared, run)._replace(
            kind="comparison", heading="Comparison"
        )
        sections += [figures, comparison.comparison_section(compared, run, view)]
    if view.filtered:
        sections = [section.page_only() for section in sections]
    elif compared:
        sections = [
            allowances.allowances_section(compared),
            *sections,
            allowances.accept_section(compared, run),
        ]
    sections.append(examples.failures_section(run, compared, view))
    return Report(
        title=run.setup.title,
        subject=describe_run(run),
        verdict=run.verdict,
        exit_code=run.exit_code,
        tone=TONES[run.status] if run.gated or run.decision.stop else "strong",
        sections=sections,
        json=lambda: writing.encode(run),
        run=run,
        brief=view.brief,
        caveat=compared.conclusion.caveat if compared and not run.decision.stop else "",
        broken_rows=len(compared.rows.broken) if compared else 0,
    )


def _breakdowns(run: Run) -> list[Section]:
    """Build the sections that break a run's result down: by label, field, slice, annotator and confidence.

    If the run has a comparison, most are marked as detail, since the changes matter more.
    """
    compared = run.decision.comparison
    in_comparison = measure_changes.tabulated_measures(compared, run) if compared else []
    others = measure_sections.other_measures_section(run, in_comparison)
    sections = [
        labels.recall_section(run),
        fields.fields_section(run),
        labels.confusion_section(run),
        others,
        measure_sections.slices_section(run),
        annotators.annotators_section(run),
        measure_sections.calibration_section(run),
    ]
    if compared and compared.paired:
        return [section if section is others else section.as_detail() for section in sections]
    return sections


def junit_cases(run: Run) -> list[JunitCase]:
    """Return the run's JUnit test cases, which share its time equally."""
    cases = list(_checks(run))
    return [case._replace(seconds=run.log.spend.seconds / len(cases)) for case in cases]


def _checks(run: Run) -> Iterator[JunitCase]:
    """Yield a JUnit test case for each threshold, for the comparison, and for a missing verdict."""
    title = run.setup.title
    decision = run.decision
    for outcome in decision.thresholds:
        name = f"{outcome.metric} {outcome.threshold.requirement}"
        if outcome.passed is None:
            yield JunitCase(title, name, "skipped", str(outcome))
        else:
            yield JunitCase(title, name, "passed" if outcome.passed else "failure", str(outcome))
    if decision.stop:
        yield JunitCase(title, "the run completes", "error", run.verdict)
        return
    if decision.unsettled:
        yield JunitCase(title, "every threshold is settled", "error", decision.unsettled)
    if decision.comparison:
        yield comparison.comparison_check(title, decision.comparison)
    elif not decision.thresholds:
        yield JunitCase(title, "thresholds", "skipped", run.verdict)


def _calls(run: Run) -> Iterator[Block]:
    """Yield the report's footer: the run's id, and what the run and the classifier used."""
    commit = f" at {run.setup.git}" if run.setup.git else ""
    usage = ", ".join(usage_phrases(run.log.counts, run.log.spend))
    yield Paragraph(f"Run {run.id}{commit}: {usage}", "dim", gap=True)
    classifier = ", ".join(_classifier_usage(run))
    if classifier:
        yield Paragraph(f"Classifier: {classifier}", "dim")


def usage_phrases(counts: Counts | CallCounts, spend: Spend) -> Iterator[str]:
    """Yield phrases on what a command itself used: calls, cached replies, retries, money and time."""
    if counts.calls or counts.cached:
        yield count(counts.calls, "call")
    if counts.cached:
        yield f"{counts.cached:,} cached (up to {duration(spend.oldest_cached_seconds or 0)} old)"
    if counts.shared:
        yield f"{counts.shared:,} shared"
    if counts.retries:
        yield f"{counts.retries:,} retries"
    if spend.usd is not None:
        yield f"this run spent {format_dollars(spend.usd)}"
    yield f"{spend.seconds:.1f} s"


def _classifier_usage(run: Run) -> Iterator[str]:
    """Yield phrases on the classifier's models, tokens, cost and latency, counting cached replies too."""
    measures = run.measures
    if run.log.served:
        yield f"answered by {listing(run.log.served, 3)}"
    tokens = measures.details.tokens
    if tokens:
        yield f"{tokens.input + tokens.cache_read + tokens.cache_write:,} tokens in, {tokens.output:,} out"
        yield f"cost {format_dollars(measures.get(execution.COST).value)}"
    median = measures.get(execution.LATENCY_P50).value
    if median is not None:
        yield f"latency p50 {median:.3f} s, p95 {measures.get(execution.LATENCY_P95).value:.3f} s"


def _notes(run: Run) -> Iterator[Block]:
    """Yield the run's warnings, including what stopped it if it is incomplete."""
    lines = [*run.log.notes, *run.decision.findings]
    stop = run.decision.stop
    if stop and stop.detail:
        lines.append(f"What stopped the run: {stop.detail}")
    if stop and stop.by_signal:
        lines.append(
            "Finished examples are kept in the run file. A rerun calls the API only for what is not cached."
        )
    for index, line in enumerate(lines):
        yield Paragraph(line, "warn", gap=index == 0)
