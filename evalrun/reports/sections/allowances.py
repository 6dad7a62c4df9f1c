"""The sections on what a change is allowed to lose: weakened thresholds, and `accept` entries."""

from evalrun.core.errors import count
from evalrun.reports.blocks import (
    FEW_ROWS,
    Block,
    Code,
    Paragraph,
    PerFormat,
)
from evalrun.reports.report import Section
from evalrun.verdict.compare.accept_entries import AcceptEntries, format_accept_entry
from evalrun.verdict.outcomes import Comparison
from evalrun.verdict.run import Run
from evalrun.verdict.wording import describe_accept_entries

_MAX_BRIEF_LINES = 4  # of weakened thresholds, or of `accept`, in a brief report
_TERMINAL_WIDTH = 80


def allowances_section(comparison: Comparison) -> Section:
    """List the thresholds that the change weakens, and the `accept` entries that its pass relies on.

    This goes first, so that a reviewer sees it.
    """
    accepted = [f"Accepted: {entry}" for entry in describe_accept_entries(comparison.accepted or {})]
    lists = [_warnings(weakened_lines(comparison), "weakened"), _warnings(accepted, "accepted")]
    return Section("overview", "", lists)


def _warnings(lines: list[str], verb: str) -> PerFormat:
    """Build a warning paragraph for each line.

    If there are many, the one-screen report shows the first few and then "And 5 more {verb}."
    """
    whole = [Paragraph(line, "warn") for line in lines]
    if len(whole) <= _MAX_BRIEF_LINES:
        return PerFormat(whole, whole)
    kept = _MAX_BRIEF_LINES - 1
    rest = Paragraph(f"And {len(whole) - kept:,} more {verb}.", "warn")
    first = [*whole[:kept], rest]
    if len(whole) <= FEW_ROWS:
        return PerFormat.with_brief(whole, brief=first)
    return PerFormat(page=[*whole[:kept], Code(rest.text, "\n".join(lines[kept:]))], text=whole, brief=first)


def weakened_lines(comparison: Comparison) -> list[str]:
    """Return a line for each threshold that the change lowers or removes."""
    return [f"Threshold weakened: {line}" for line in comparison.weakened]


def accept_section(comparison: Comparison, run: Run) -> Section:
    """Show the `accept` entries with which a blocked comparison would pass, ready to paste."""
    if not comparison.to_accept:
        return Section("accept", "", [])
    config = run.setup.config
    lines = lines_to_paste(comparison.to_accept, config.accept or {}, config.file)
    return Section("accept", "Accept", [lines, *_still_blocking(run)])


def lines_to_paste(to_accept: AcceptEntries, existing: AcceptEntries, file: str) -> PerFormat:
    """Show the whole `accept` section that the config `file` needs: its `existing` entries, and new ones."""
    # Keep the config's existing entries, since they may still apply against an older commit.
    entries = [format_accept_entry(*one) for one in {**existing, **to_accept}.items()]
    how = "replace `accept` in" if existing else "add these lines to"
    title = f"To accept this change, {how} {file}:"
    whole = Code(title, "\n  ".join(["accept:", *entries]), folded=False)
    packed = _in_flow_style(entries)
    brief: Block = whole._replace(text="\n".join(packed))
    if len(packed) > _MAX_BRIEF_LINES:
        brief = Paragraph("To accept this change, paste the `accept` lines that --all prints.", gap=True)
    return PerFormat.with_brief([whole], brief=[brief])


def _still_blocking(run: Run) -> list[Paragraph]:
    """Return a warning if the run would not pass even with the `accept` lines, because of its thresholds."""
    unmet = sum(not outcome.passed for outcome in run.decision.thresholds)
    if not unmet:
        return []
    warning = f"That is not enough to pass: {count(unmet, 'threshold')} must also be met, or relaxed."
    return [Paragraph(warning, "warn")]


def _in_flow_style(entries: list[str]) -> list[str]:
    """Format the `accept` section in YAML's flow style, on as few lines as fit a terminal."""
    lines = ["accept: {" + entries[0]]
    for one in entries[1:]:
        lines[-1] += ","
        if len(f"{lines[-1]} {one},") > _TERMINAL_WIDTH:
            lines.append(" ")
        lines[-1] += f" {one}"
    lines[-1] += "}"
    return lines
