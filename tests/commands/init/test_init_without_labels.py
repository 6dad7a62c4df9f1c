"""`evalrun init --labels`, and the messages that lead from a file with no labels to `sample`."""

import shlex

import yaml
from support.queues import lines_of

LOGS = [
    {"id": index, "message": f"spam or not number {index}", "answer_of_model": "spam"} for index in range(5)
]


def test_the_config_works_with_the_command_that_init_names(project):
    project.write("logs.csv", LOGS)
    outcome = project.cli("init", "logs.csv", "--labels", "spam, no, 10", "-o", "conf/mine.yaml")
    assert outcome.last == "Next: evalrun sample logs.csv --csv queue.csv --config conf/mine.yaml"
    assert "'answer_of_model' holds these labels" in outcome.said
    config = yaml.safe_load(project.read("conf/mine.yaml"))
    assert config["dataset"] == {"input": "message", "id": "id"}
    assert list(config["classifier"]["labels"]) == ["spam", "no", "10"]
    assert project.cli(*shlex.split(outcome.last)[2:]).code == 0
    assert len(lines_of(project)) == 5
    assert project.cli("run", "conf/mine.yaml").refused("evalrun sample FILE --csv queue.csv")


def test_bad_labels_are_refused(project):
    project.write("logs.csv", LOGS)
    for arguments, phrase in [
        (["--labels", "a,b"], "name the file of unlabelled rows"),
        (["logs.csv", "--labels", "a,A"], "different labels"),
        (["logs.csv", "--labels", "answer_of_model"], "use --label"),
        (["logs.csv", "--labels", "a,b", "--label", "id"], "Drop one"),
        (["logs.csv", "--labels", "a,b", "--where", "id=1"], "always read whole"),
    ]:
        assert project.cli("init", *arguments).refused(phrase)
    assert not (project.folder / "evalrun.yaml").exists()


def test_init_and_run_point_the_way_from_a_file_with_no_labels(project):
    for rows in (LOGS, [row | {"label": ""} for row in LOGS]):
        project.setup(rows, "openai", dataset={"input": "message"})
        assert project.cli("init", "data.csv", "-o", "new.yaml").refused("--labels a,b,c")
        assert project.run().refused("evalrun sample data.csv --csv queue.csv")
    project.write("data.csv", [LOGS[0] | {"label": "a"}, LOGS[1] | {"label": ""}])
    assert "sample" not in project.run().said
