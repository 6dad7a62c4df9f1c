"""A Pydantic model's code is part of the classifier, in every command that asks whether that has changed."""

import pytest
import yaml
from support import searches
from support.model_projects import IMPORTS, TICKET, outputs, set_up, with_validator
from support.project import rows
from support.repository import Repository
from support.server import calling

USES_RULES = "from rules import fix\n" + with_validator("self.label = fix(self.label)")
KEEPS = "def fix(label):\n    return label\n"
BREAKS = "def fix(label):\n    return 'a'\n"
EDITS = pytest.mark.parametrize(
    ("file", "text", "change"),
    [
        ("rules.py", BREAKS, "rules"),
        ("models.py", IMPORTS + with_validator("self.label = 'a'"), "classifier.schema.class"),
    ],
    ids=["an imported module", "a validator"],
)


@pytest.fixture
def ticket(project):
    project.write("rules.py", KEEPS)
    return set_up(project, USES_RULES, rows(40))


@EDITS
def test_an_edit_is_another_classifier_whose_cached_replies_are_validated_again(
    ticket, api, file, text, change
):
    assert ticket.run(to="before.json").values["accuracy"] == 1
    assert ticket.cli("rescore", "last").code == 0
    ticket.write(file, text)
    assert ticket.cli("rescore", "last").refused("differs from the run", change)
    after = ticket.run("--against", "before.json")
    assert (after.code, after.values["accuracy"], len(api.calls)) == (1, 0.5, 40)
    assert change in after.said


@pytest.mark.parametrize("file", ["rules.py", "models.py"])
def test_shards_from_either_side_of_an_edit_are_not_merged(ticket, file):
    ticket.run("--shard", "1/2", to="1.json")
    ticket.run("--shard", "2/2", to="2.json")
    assert ticket.cli("merge", "1.json", "2.json").code == 0
    ticket.write(file, ticket.read(file) + "# Edited.\n")
    ticket.run("--shard", "2/2", to="2.json")
    assert ticket.cli("merge", "1.json", "2.json").refused("2.json:", "differs from")


def test_an_edit_counts_as_another_classifier_on_the_holdout(project):
    project.write("rules.py", KEEPS)
    set_up(project, USES_RULES, searches.split_rows(4, 20), dataset=searches.SPLIT)
    project.run("--split", "holdout")
    assert project.run("--split", "holdout").data["holdout"]["tried"] == 1
    project.write("rules.py", KEEPS + "# Edited.\n")
    assert project.run("--split", "holdout").data["holdout"]["tried"] == 2


@EDITS
def test_the_merge_base_is_validated_by_its_own_code(ticket, file, text, change):
    Repository(ticket).commit()
    ticket.write(file, text)
    outcome = ticket.run("--against", "git:HEAD")
    assert (outcome.code, outcome.data["comparison"]["broken"]) == (1, 20), outcome.said
    assert change in outcome.said


def test_the_merge_bases_package_function_and_input_model_run_in_its_own_process(project):
    # The validator is not idempotent, so running it twice would get every row wrong.
    flips = with_validator(
        "self.label = flip(self.label)", TICKET.replace("]\n", "] = Field(alias='kind')\n")
    )
    row = "class Row(BaseModel):\n    text: Annotated[str, AfterValidator(flip)]\n"
    project.write("app/__init__.py", "")
    project.write("app/models.py", IMPORTS + "from .rules import flip\n" + flips + row)
    project.write("app/rules.py", "def flip(text):\n    return {'a': 'b', 'b': 'a'}[text[0]]\n")
    function = "def classify(text):\n    return Ticket(kind={'a': 'b', 'b': 'a'}[text[0]])\n"
    project.write("user.py", "from app.models import Ticket\n" + function)
    keys = {"schema": "app/models.py:Ticket", "input_schema": "app.models:Row", "reject_label": "none"}
    project.setup(rows(40), "python", classifier=keys)
    Repository(project).commit()
    project.write("app/rules.py", "def flip(text):\n    return text[0]\n")
    outcome = project.run("--against", "git:HEAD")
    assert (outcome.code, outcome.data["comparison"]["broken"]) == (1, 40), outcome.said


def test_a_model_that_the_merge_base_cannot_import_gives_no_verdict(ticket):
    ticket.write("rules.py", "import nothing_here\n")
    Repository(ticket).commit()
    ticket.write("rules.py", KEEPS)
    outcome = ticket.run("--against", "git:HEAD")
    assert (outcome.code, "nothing_here" in outcome.said) == (3, True), outcome.said


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["app/models.py:Ticket", "app.models:Ticket"])
def test_improve_rewrites_the_descriptions_and_keeps_the_class(project, api, reference):
    project.write("app/__init__.py", "")
    project.write("app/rules.py", "NOTE = 'validated'\n")
    source = with_validator("self.note = NOTE", TICKET + "    note: str = ''\n")
    project.write("app/models.py", IMPORTS + "from .rules import NOTE\n" + source)
    searches.set_up(project, classifier={"schema": reference})
    searches.serve(api, searches.right_with("first word"), lambda feedback: "The first word.")
    outcome = project.cli("improve", *searches.REWRITING, "--keep", "system", "-o", "out/best.yaml")
    assert outcome.code == 0, outcome.said
    schema = yaml.safe_load(project.read("out/best.yaml"))["classifier"]["schema"]
    assert schema == {"class": "../app/models.py:Ticket", "descriptions": {"label": "The first word."}}
    best = project.run("out/best.yaml")
    assert (best.values["accuracy"], outputs(best)[0]["note"]) == (1, "validated")


@pytest.mark.slow
def test_improve_keeps_a_tools_class(project, api):
    project.write("models.py", IMPORTS + "class Find(BaseModel):\n    query: str = 'any'\n")
    tools = [{"name": "a", "schema": "models.py:Find"}, {"name": "b"}]
    searches.set_up(project, classifier={"tools": tools})
    classify = searches.right_with("first word")
    searches.serve(api, lambda call: calling(classify(call)), lambda feedback: "The first word.")
    outcome = project.cli("improve", *searches.REWRITING, "--keep", "system", "-o", "best.yaml")
    assert outcome.code == 0, outcome.said
    assert yaml.safe_load(project.read("best.yaml"))["classifier"]["tools"][0]["schema"] == "models.py:Find"


def test_route_never_writes_a_models_bare_schema_into_the_config(project, api):
    source = TICKET + "    confidence: float\n"
    api.answer = lambda call: {
        "label": call.text[0],
        "confidence": 0.9 if int(call.text.split()[-1]) < 300 else 0.2,
    }
    set_up(project, source + "class Other(Ticket):\n    pass\n", rows(300, 100))
    project.run("--set", "classifier.schema=models.py:Other")
    routed = project.cli("route", "last", "--accuracy", "0.9")
    assert "Copy these too, as that run had them: schema" in routed.said, routed.said
    assert "properties" not in routed.said


@pytest.mark.parametrize(
    "command", [["check"], ["run", "--dry-run"], ["sweep"], ["review", "last", "--csv", "q.csv"]]
)
def test_the_other_commands_take_a_model(project, command):
    set_up(project, TICKET, rows(8, 2), variants={"other": {"model": "n"}}).run()
    assert project.cli(*command).code == 0


def test_no_report_overwrites_the_models_file(ticket):
    assert ticket.cli("run", "--json", "models.py").refused("models.py")
    assert "class Ticket" in ticket.read("models.py")
