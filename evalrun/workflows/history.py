"""`evalrun runs`, `show` and `compare`, which only read saved runs."""

from itertools import islice

from evalrun.core.files import home
from evalrun.reports import console, outputs
from evalrun.reports.comparison import of_comparison
from evalrun.reports.examples import View
from evalrun.reports.outputs import Outputs
from evalrun.reports.run_report import of_run
from evalrun.reports.summary_report import saved_runs
from evalrun.store import reading, saved
from evalrun.store.concealing import as_shown
from evalrun.verdict import requirements
from evalrun.verdict.compare import compare
from evalrun.verdict.pairing import Candidate


def list_runs(limit: int) -> None:
    found = list(islice(saved.summaries(), limit + 1))
    if not found:
        console.say(f"No runs are saved in {home()}.")
        return
    console.show([saved_runs(found[:limit])])
    if len(found) > limit:
        console.say("--limit N lists more.")


def show_run(name: str, view: View, files: Outputs, *, reveal: bool) -> int:
    """Returns the run's exit code."""
    path = saved.locate(name)
    outputs.check([files], [path])
    run = as_shown(reading.read(path), reveal=reveal)
    return console.publish(of_run(run, view), files)


def compare_runs(
    before: str, after: str, require: str | None, view: View, files: Outputs, *, reveal: bool
) -> int:
    """Returns the exit code."""
    requirement = requirements.check_requirement(require or requirements.DEFAULT)
    paths = [saved.locate(before), saved.locate(after)]
    outputs.check([files], paths)
    earlier, later = map(reading.read, paths)
    comparison = compare(earlier, Candidate.of(later), requirement)
    return console.publish(of_comparison(comparison, as_shown(later, reveal=reveal), view), files)
