"""Reads what earlier releases stored. This is the only module that knows how their files differ.

A migration gives the rest of the package today's types, or a plain "unknown", such as None or an
`OutdatedDigest`. `tests/stored/` has sample files from those releases.

| Earlier releases | Handled by |
|---|---|
| Format 1 had each row's position on the row's own line | `upgrade_layout` |
| Some stored an API key that the config spelt out | `upgrade_summary` |
| Some hashed only the parts of a module that an object used | `upgrade_summary` |
| Some recorded clusters, but not the groups and duplicates that form them | `has_group_links` |
| Scoring version 1 did not link rows with equal inputs | `link_equal_inputs` |
| Some did not record which command made a run | `infer_origin` |
| Some leaked a few-shot example's answer to its own row, or skipped that row | `rows_without_a_fair_answer` |
| Some lines of the holdout record have no digests | `fill_holdout_digests` |
| The first Markdown and HTML reports had no generator mark | `UNMARKED_REPORT_STARTS` |

A key that was merely added to the run file needs no migration: its field has a default.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from evalrun.core.inline_secrets import with_keys_hidden
from evalrun.data.clusters import assign_clusters
from evalrun.records import ConfigRecord, Example, Result, Task
from evalrun.records.origin import RUN, Origin
from evalrun.records.setup import OutdatedDigest
from evalrun.store.layout import FORMAT, StoredSummary
from evalrun.verdict.run import Run, Summary

READABLE_FORMATS = (1, FORMAT)
# Regular expressions for the start of a report from the first release, by format.
UNMARKED_REPORT_STARTS = {
    "markdown": r"### .+: (?:PASSED|FAILED|INCOMPLETE|PARTIAL|DONE|NO VERDICT)\b.+\n\n"
    r".*\d (?:example|config)s?\b",
    "html": r'<!doctype html>\s*<html lang="en">\s*<head>\s*<meta charset="utf-8">\s*<meta '
    r"""http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
    r"""style-src 'unsafe-inline'; script-src 'sha256-""",
}
_PARTIAL_MODULE_DIGITS = 12  # The digest from today's `hashing.describe_loaded` has 16.
_RESCORE_NOTE = "Rescored from the answers of run "


def upgrade_layout(data: Any) -> None:
    """Convert a parsed run file from format 1 to today's layout, in place. A newer file is left as it is.

    Format 1 had each row's position on the row's own line, and this moves them to the list `places`. The
    first release also had latency, tokens and cost on that line. They stay, since the reader moves today's
    there too.
    """
    if data["format"] == 1:
        lines = [*data["examples"], *data.get("set_aside", ())]
        data["places"] = [line.pop("row", index) for index, line in enumerate(lines)]


def upgrade_summary(stored: StoredSummary) -> StoredSummary:
    """Update an older run file's summary: hide any API key, and mark code hashes that are now outdated.

    For an evaluator, a metric or a classifier passed as an object, earlier releases hashed only the
    statements of its module that it used. Today the whole module is hashed, so the two cannot be compared.
    The hash of a classifier that is named as `file.py:name` or `module:name` has always covered the whole
    file.
    """
    settings = stored.config.settings
    settings = replace(
        settings,
        classifier=with_keys_hidden(settings.classifier),
        evaluators={path: with_keys_hidden(rule) for path, rule in settings.evaluators.items()},
    )
    for code in settings.user_code.values():
        if len(code["source"]) == _PARTIAL_MODULE_DIGITS and ":" not in code["name"]:
            code["source"] = OutdatedDigest(code["source"])
    return replace(stored, config=replace(stored.config, settings=settings))


def has_group_links(config: ConfigRecord) -> bool:
    """Whether a saved run is recent enough to record each row's `group` and `duplicates`, beside its cluster.

    The release that added those also added the config's `digests`, so this looks for them.
    """
    return config.digests is not None


def link_equal_inputs(results: list[Result], task: Task) -> list[Result]:
    """Return an old run's results with duplicate rows put in one cluster, as a run would have them today.

    Scoring version 1 did not cluster rows with equal inputs. Later runs are returned unchanged, and so is a
    concealed run, which has no inputs to compare.
    """
    if task.scoring > 1 or any(result.example.digest for result in results):
        return results
    examples = assign_clusters([result.example for result in results])
    return [Result(example, result.attempts) for example, result in zip(examples, results, strict=True)]


def without_inferred_links(run: Run) -> Run:
    """Return an old run without the clusters that `link_equal_inputs` added when it was read.

    The run can then be written back as it was stored.
    """
    if run.task.scoring > 1:
        return run
    examples = [Result(replace(result.example, cluster=None), result.attempts) for result in run.examples]
    return replace(run, examples=examples)


def infer_origin(run: Summary) -> Origin | None:
    """Return how a saved run was made, or None if that is unknown.

    A run that recorded no origin is taken for a plain `evalrun run`, unless its notes show a rescore or its
    config shows overrides.
    """
    if run.setup.origin:
        return run.setup.origin
    is_rescored = any(note.startswith(_RESCORE_NOTE) for note in run.log.notes)
    return None if is_rescored or run.setup.config.overridden else Origin(RUN)


def rows_without_a_fair_answer(run: Summary, few_shot_rows: Iterable[Example]) -> set[int]:
    """Return the positions of the rows that a rescore of this run must leave out.

    `few_shot_rows` are the dataset's rows that are also few-shot examples. Scoring version 1 asked such a row
    with its own answer in the prompt, and later releases did not ask it at all. Today it is asked without its
    own example, so a current run has none to leave out.
    """
    if run.task.scoring == 1 and "withholds" not in run.setup.config.settings.classifier:
        return {example.row for example in few_shot_rows}
    never_asked = set(run.log.given_away)
    return {example.row for example in few_shot_rows if example.id in never_asked}


def fill_holdout_digests(lines: list[Any]) -> None:
    """Fill in the `digests` that older lines in the log of holdout use lack, in place.

    Those hashes are part of a classifier's identity. A line without them takes them from the first line that
    has them for the same classifier settings. Otherwise, after an upgrade of evalrun, one classifier would
    count as two tries of the holdout.
    """
    first = {line["classifier"]: line["digests"] for line in reversed(lines) if line.get("digests")}
    for line in lines:
        line["digests"] = line.get("digests") or first.get(line["classifier"], "")
