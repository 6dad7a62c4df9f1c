"""`evalrun sample --against`, which draws only the rows on which two classifiers disagree."""

import pytest
from support.queues import ids, lines_of
from support.repository import Repository
from support.sampling import draw, extend, logged, rows_in, stored, with_pool
from support.server import failure

SAMPLE = ("sample", "logs.csv", "--csv", "queue.csv", "--against")
OLD = {"old": {"output": "old"}}


def test_only_disagreements_are_drawn_and_the_report_counts_them(project):
    outcome = with_pool(project, logged(300), variants=OLD).cli(*SAMPLE, "old", "--size", 20)
    assert "They disagree on 30 of 300 rows (10.0%)" in outcome.said
    assert "old evalrun rows share b a 20 6.7% a b 10 3.3%" in outcome.said
    assert [name[-1] for name in ids(lines_of(project))] == ["0"] * 20
    assert rows_in(stored(project).agreed) == 270
    assert len(extend(project, 20).lines) == 30


def test_classifiers_that_never_disagree_give_an_empty_queue(project):
    with_pool(project, [row | {"old": row["predicted"]} for row in logged(50)], variants=OLD)
    sample = draw(project, "--against", "old")
    assert (lines_of(project), sample.strata, rows_in(sample.agreed)) == ([], (), 50)
    assert project.cli("sample", "--csv", "queue.csv", "--more", 5).refused("every row that can be drawn")


def test_base_is_the_config_without_the_overrides_and_either_failure_makes_a_row_unknown(project, api):
    def answer(call):
        if call.body["model"] == "m":
            return failure(501) if call.text == "a row 1." else "a"
        return call.text[0]

    api.answer = answer
    with_pool(project, logged(12), "openai", run={"retries": 0})
    sample = draw(project, "--model", "new", "--against", "base")
    assert [(one.answers.earlier, one.answers.answer) for one in sample.draws] == [("a", "b")] * 4
    [failed] = sample.failed
    assert (failed.answers.answer, failed.answers.failed, failed.answers.earlier_failed) == ("a", False, True)


def test_what_cannot_be_compared_is_refused(project):
    with_pool(project, logged(5), variants=OLD | {"renamed": {"labels": ["a", "B2"]}})
    assert project.cli(*SAMPLE, "odl").refused("neither a variant nor git:REF", "Did you mean 'old'")
    assert project.cli(*SAMPLE, "base").refused("is the classifier that is sampled")
    assert project.cli(*SAMPLE, "renamed").refused("can answer B2")
    assert project.cli(*SAMPLE, "git:HEAD:run.json").refused("Write git:REF")


def test_a_commit_answers_todays_rows_with_its_own_prompt(project, api):
    api.answer = lambda call: "a" if "Old." in str(call.body) else call.text[0]
    repository = Repository(project)
    with_pool(project, logged(3), "openai", classifier={"system": "Old."}, accept={"recall.a": 0.5})
    commit = repository.commit()
    with_pool(project, logged(30), "openai", classifier={"system": "New."})
    sample = draw(project, "--against", "git:HEAD", "--size", 5)
    assert (sample.earlier.name, sample.earlier_accept) == (f"git:{commit}", {"recall.a": 0.5})
    assert [(one.answers.earlier, one.answers.answer) for one in sample.draws] == [("a", "b")] * 5
    repository.commit()
    assert (len(extend(project, 5).draws), len(api.calls)) == (10, 60)


def test_a_commit_with_the_same_recorded_columns_is_not_compared_with_itself(project):
    repository = Repository(project)
    with_pool(project, logged(5))
    repository.commit()
    assert project.cli(*SAMPLE, "git:HEAD").refused("the same recorded answers")


@pytest.mark.slow
def test_a_commits_function_reads_its_own_files_and_shares_no_cached_answer(project):
    code = "def classify(text):\n    return open(__file__.replace('user.py', 'say.txt')).read()\n"
    repository = Repository(project)
    project.write("user.py", code)
    project.write("say.txt", "a")
    with_pool(project, logged(6), "python", classifier={"version": "1"})
    repository.commit()
    draw(project, queue="plain.csv")
    project.write("say.txt", "b")
    sample = draw(project, "--against", "git:HEAD")
    assert [(one.answers.earlier, one.answers.answer) for one in sample.draws] == [("a", "b")] * 6
    assert extend(project, 0).draws == sample.draws
