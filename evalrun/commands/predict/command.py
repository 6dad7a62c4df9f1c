"""`evalrun predict`: asks the classifier about each row of some files, and writes it with its answer."""

from collections.abc import Sequence
from pathlib import Path

from evalrun.calls.account import Account
from evalrun.commands.predict.answer_table import AnswerTable
from evalrun.commands.predict.holdout_use import HoldoutOverlap
from evalrun.commands.predict.report import predict_report, summary_of
from evalrun.config.overrides import apply_overrides
from evalrun.config.source import ConfigSource
from evalrun.core.errors import SIGNAL_EXIT_CODES
from evalrun.data import answer_files
from evalrun.data.unlabelled import fetch_files
from evalrun.engine.options import RunOptions
from evalrun.engine.unlabelled import UnlabelledPlan, plan_unlabelled, predict_unlabelled
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.reports import console, outputs
from evalrun.reports.blocks import Paragraph
from evalrun.reports.report import problems_report


def predict_files(
    paths: Sequence[Path], config: Path, output: Path, options: RunOptions, *, dry_run: bool, brief: bool
) -> int:
    """Label the rows of the files at `paths`, write them to `output`, and return the exit code.

    The code is 3 if any row got no reply. Every row is written even then, and after Ctrl-C.
    """
    options.check()
    if not dry_run:
        # If this process is killed, the earlier answers must not be taken for its result.
        outputs.withdraw([(outputs.ANSWERS, output)], problems_report("evalrun", []))
    source = apply_overrides(ConfigSource.read(config), options.overrides, options.variant, PROVIDER_KEYS)
    plan = plan_unlabelled(source, fetch_files(paths), options, Account(options.max_cost), preview=dry_run)
    holdout = HoldoutOverlap(plan)
    if dry_run:
        return _show_dry_run(plan, holdout)

    holdout.record_try()
    predicted = predict_unlabelled(plan)
    stop = predicted.stop
    table = AnswerTable(plan, predicted.predictions)
    write_errors = _write(table, output)
    if stop is None and not write_errors:
        plan.caller.mark_run_finished()
        holdout.record_answers(predicted.predictions)
    notes = [*predicted.notes, *table.notes(), *holdout.notes]
    report = predict_report(plan, predicted._replace(notes=notes), output, holdout.rows, not write_errors)
    console.print_errors(write_errors)
    code = console.publish(report._replace(brief=brief), {}, to_github=False)
    return SIGNAL_EXIT_CODES.get(stop.kind, code) if stop else code


def _write(table: AnswerTable, output: Path) -> list[str]:
    """Write the file of answers and save its checksum. Returns a message if it could not be written."""
    if not output.exists():
        answer_files.forget_checksum(output)
    errors = outputs.write_one(outputs.ANSWERS, output, table.lines_for(output))
    if not errors:
        answer_files.save_checksum(output)
    return errors


def _show_dry_run(plan: UnlabelledPlan, holdout: HoldoutOverlap) -> int:
    from evalrun.commands import dry_run  # imported here to keep start-up fast

    # The request that is shown is the first, and it must not be a holdout row's.
    examples = sorted(plan.examples, key=lambda example: example.row in holdout.rows)
    plan = plan._replace(examples=examples)
    first = next(plan.attempts(), None)
    calls = dry_run.unlabelled_calls(plan, concealed=first is not None and first[0].row in holdout.rows)
    warnings = [
        *plan.notes,
        *holdout.notes,
        *plan.caller.notes(),
        *(f"Before a run: {reason}" for reason in plan.caller.missing_credentials),
    ]
    if unsendable := plan.rows.unsendable:
        row = min(set(unsendable) - holdout.rows, default=None)
        reason = (
            f" {plan.rows.where(plan.rows.dataset.examples[row])}: {unsendable[row]}"
            if row is not None
            else ""
        )
        warnings.append(f"Rows that cannot be sent: {len(unsendable):,}.{reason}")
    heading = Paragraph(": ".join(summary_of(plan)), "strong")
    console.print_blocks([heading, *(Paragraph(text, "warn") for text in warnings), *calls])
    console.blank_line()
    console.print_line("DRY RUN: nothing was called, and nothing was written")
    return 0
