"""`evalrun review`: queues the rows whose gold label is likeliest to be wrong, from saved runs."""

from contextlib import suppress
from pathlib import Path

from evalrun.config.kinds import as_list
from evalrun.config.source import Source
from evalrun.core.errors import Problems, UsageError, count
from evalrun.core.files import shown
from evalrun.data import queues
from evalrun.reports import console, outputs
from evalrun.reports.outputs import Outputs
from evalrun.reports.review_report import Queue, of_queue
from evalrun.store import reading, saved
from evalrun.verdict import suspects
from evalrun.verdict.ballot import Ballot
from evalrun.verdict.run import Run, Summary


def review_runs(names: list[str], top: int, files: Outputs, *, reveal: bool) -> int:
    """Returns the exit code."""
    paths = {saved.locate(name): name for name in names}
    outputs.check([files], list(paths))
    if "csv" in files:
        _check_holds_no_work(files["csv"])
    summaries = {path: reading.read_summary(path) or reading.read(path) for path in paths}
    newest_first = sorted(paths, key=lambda path: summaries[path].id, reverse=True)
    newest = summaries[newest_first[0]]

    ballot = Ballot(newest.task)
    problems = Problems()
    for path in newest_first:
        with problems.gather(paths[path]):
            ballot.add(_usable(reading.read(path), reveal=reveal))
    problems.check()

    queue = _queue(ballot, _decided_since(list(summaries.values())), top, reveal=reveal)
    subject = f"{count(len(ballot.examples), 'row')}, {count(len(ballot.voices), 'classifier')}"
    if len(paths) > len(ballot.voices):
        subject += f" in {len(paths)} runs"
    file = shown(files["csv"]) if files else None
    return console.publish(of_queue(queue, newest.setup.name, subject, file), files)


def _check_holds_no_work(path: Path) -> None:
    """A file that cannot be read as a queue may be one that a spreadsheet damaged, or a dataset."""
    if not path.exists() or not path.stat().st_size:
        return
    place = f"--csv {shown(path)}"
    try:
        decided = queues.read_decisions(path)
    except UsageError:
        raise UsageError(f"{place}: exists, and is not a blank queue. Choose another path.") from None
    if decided:
        raise UsageError(f"{place}: holds {count(len(decided), 'decision')}. Choose another path.")


def _usable(run: Run, *, reveal: bool) -> Run:
    if not run.task.label_field:
        raise UsageError("has no single label to review. For other answers, use `evalrun show --failed`.")
    if run.concealed and reveal:
        raise UsageError(f"this file conceals its holdout rows. Name the saved run instead: {run.id}.")
    return run


def _decided_since(runs: list[Summary]) -> set[str]:
    """The keys that the runs' configs decide today, so that old runs need no rescore to be reviewed again."""
    files = set()
    for config in {run.setup.config.file for run in runs}:
        with suppress(UsageError, LookupError, TypeError):  # the config may have moved, or have none
            source = Source.read(Path(config))
            files |= {source.folder / name for name in as_list(source.tree["dataset"]["corrections"])}
    return {line.key for path in files if path.is_file() for line in queues.read_decisions(path)}


def _queue(ballot: Ballot, decided: set[str], top: int, *, reveal: bool) -> Queue:
    task = ballot.task
    concealed = set() if reveal else ballot.held_out & ballot.examples.keys()
    if concealed and len(concealed) == len(ballot.examples):
        raise UsageError(
            "these are holdout rows, and reading them spoils them as a test. --reveal allows it."
        )
    ranked = suspects.ranked(task, ballot.examples, ballot.voices)
    in_doubt = [one for one in ranked if one.example.id not in concealed]

    def is_decided(suspect: suspects.Suspect) -> bool:
        if suspect.example.correction:
            return True
        return bool(decided) and queues.key_of(suspect.example, task.label_field or "") in decided

    undecided = [suspect for suspect in in_doubt if not is_decided(suspect)]
    return Queue(task, undecided[:top], len(undecided[top:]), len(in_doubt) - len(undecided), len(concealed))
