"""A Pydantic model serves wherever a schema does, and what is scored is what its instance holds."""

import json

import pytest
from support.model_projects import ALIASED, IMPORTS, SCHEMA, TICKET, outputs, set_up, with_validator
from support.project import EVERY_WIRE, rows
from support.server import Raw, calling


@pytest.mark.parametrize("provider", ["anthropic", "openai", "responses", "recorded", "python", "http"])
def test_every_provider_is_scored_on_what_the_validators_make_of_its_answer(project, api, provider):
    project.write("user.py", "def classify(text):\n    return text[0]\n")
    api.pages["/classify"] = Raw(200, {"label": "a"})
    outcome = set_up(project, with_validator('self.label = "b"'), provider=provider).run()
    assert outputs(outcome) == [{"label": "b"}] * 4
    assert outcome.values["accuracy"] == 0.5


def test_local_is_held_to_the_model(project, embeddings):
    source = TICKET + "    confidence: int = Field(le=100)\n    model_config = ConfigDict(extra='forbid')\n"
    outcome = set_up(project, with_validator('self.label = "b"', source), provider="local").run()
    assert [output["label"] for output in outputs(outcome)] == ["b"] * 4


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("raise ValueError('no b')", "Value error, no b"),
        ("raise KeyError('no b')", "KeyError: 'no b'"),
        ("sys.exit('no b')", "SystemExit: no b"),
        ("raise KeyboardInterrupt('no b')", "KeyboardInterrupt: no b"),
        ("self.label = 'c'", '"c" is not one of the field\'s options'),
        ("return None", "Ticket gave no object"),
    ],
)
def test_a_reply_that_fails_a_validator_is_off_schema(project, statement, message):
    source = with_validator(f'if self.label == "b": {statement}')
    outcome = set_up(project, source, thresholds={"accuracy": 0.9}).run()
    assert [(error["kind"], message in error["message"]) for error in outcome.errors] == [
        ("off_schema", True)
    ] * 2
    assert (outcome.code, outcome.values["accuracy"]) == (1, 0.5)


def test_a_validators_message_shows_nothing_of_a_holdout_row(project, api):
    data = [row | {"text": f"a secret {row['id']}", "split": "holdout"} for row in rows(12)]
    api.answer = lambda call: {"label": "a", "quote": call.text}
    source = with_validator("raise RuntimeError(self.quote)", TICKET + "    quote: str\n")
    set_up(project, source, data, dataset={"split_column": "split"})
    outcome = project.run("--split", "holdout", "--html", "out.html", "--traceback")
    assert outcome.errors
    assert "secret" not in outcome.said + project.read("out.json") + project.read("out.html")


def test_the_instances_values_are_scored_and_not_its_dump(project, api):
    source = """
class Mood(enum.Enum):
    CALM = "calm"

@dataclasses.dataclass
class Point:
    from_left: Annotated[int, Field(alias="fromLeft")]

class Span(TypedDict):
    starts_at: int

class Ticket(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=to_camel)
    label: Literal["a", "b"]
    day: datetime.date
    moods: set[Mood]
    total: Decimal
    point: Point
    span: Span
    hidden: str = Field("kept", exclude=True)
    internal: SkipJsonSchema[int] = 1
    name: Annotated[str, AfterValidator(str.upper), PlainSerializer(str.lower)]

    @computed_field
    def more(self) -> int:
        return 1
"""
    said = {"label": "a", "day": "2027-01-02", "moods": ["calm"], "total": "12.50"}
    said |= {"point": {"fromLeft": 1}, "span": {"startsAt": 2}, "name": "Ann"}
    api.answer = lambda call: said
    data = [{"id": "1", "text": "x", "total": "12.500", "hidden": "kept", "name": "ANN"}]
    expected = {name: name for name in ("total", "hidden", "name")}
    outcome = set_up(project, source, data, dataset={"expected": expected}).run()
    assert outcome.errors == []
    assert outputs(outcome) == [said | {"total": 12.5, "hidden": "kept", "name": "ANN"}]
    assert outcome.values["score"] == 1


def test_a_custom_type_is_scored_as_its_serializer_writes_it(project):
    source = """
class Code:
    def __init__(self, text):
        self.text = text.upper()

class Ticket(BaseModel):
    label: Annotated[str, AfterValidator(Code), PlainSerializer(lambda code: code.text)]
    big: Decimal = Decimal("1e30")
"""
    assert outputs(
        set_up(project, source, rows(1), "recorded", {"output": {"label": "prediction"}}).run()
    ) == [{"label": "A", "big": 10**30}]


def test_what_predict_writes_is_read_back_by_recorded(project, api):
    api.answer = lambda call: {"ticketType": "a", "homeAddress": {"zip": " n1 "}}
    source = with_validator("self.home_address.post_code = self.home_address.post_code.strip()", ALIASED)
    set_up(project, source, rows(1))
    assert project.cli("predict", "data.csv", "-o", "answers.jsonl").code == 0
    columns = {name: f"predicted.{name}" for name in ("ticketType", "homeAddress")}
    project.setup(None, "recorded", file="answers.jsonl", classifier=SCHEMA | {"output": columns})
    assert outputs(project.run()) == [{"ticketType": "a", "homeAddress": {"zip": "n1"}}]


def test_the_model_may_repair_what_its_schema_does_not_allow(project, api):
    source = (
        "class Ticket(BaseModel):\n    label: Annotated[Literal['a', 'b'], BeforeValidator(lambda v: v[0])]\n"
    )
    api.answer = lambda call: call.text
    assert set_up(project, source).run().values["accuracy"] == 1


def test_a_confidence_is_the_one_after_the_validators(project, api):
    api.answer = lambda call: {"label": "a", "confidence": 0.8}
    source = with_validator("self.confidence /= 2", TICKET + "    confidence: float\n")
    assert set_up(project, source, rows(1)).run().data["examples"][0]["confidence"] == 0.4


def test_a_rejection_may_leave_out_fields_but_not_fail_a_validator(project, api):
    source = TICKET + "    reason: Annotated[str, Field(min_length=3)]\n"
    said = [{"label": "b"}, {"label": "b", "reason": "x"}]
    api.answer = lambda call: said[int(call.text[-1])]
    outcome = set_up(project, source, rows(2), classifier={"reject_label": "b"}).run()
    assert outputs(outcome) == [{"label": "b"}, None]
    api.answer = lambda call: "other"
    outcome = set_up(project, source, rows(1), classifier={"reject_label": "other"}).run("--no-cache")
    assert outputs(outcome) == [{"label": "other"}]


@pytest.mark.parametrize(
    "spelling",
    [
        ("ticketType", "homeAddress", "zip"),
        ("ticket_type", "home_address", "post_code"),
        ("ticketType", "homeAddress", "postal"),
    ],
)
def test_cells_may_use_a_fields_alias_or_its_name(project, api, spelling):
    kind, address, code = spelling
    written = {kind: "a", address: {code: "n1"}}
    sent = {"ticketType": "a", "homeAddress": {"zip": "n1"}}
    data = [{"id": "1", "text": "x", "label": written, "prediction": written | {address: {code: "N1"}}}]
    evaluators = {"field_overrides": {"homeAddress.zip": {"config": {"case_sensitive": False}}}}
    keys = {"label_field": "ticketType"}
    set_up(project, ALIASED, data, "recorded", keys, file="data.jsonl", evaluators=evaluators)
    assert project.run().values["score"] == 1

    api.answer = lambda call: sent
    set_up(
        project, ALIASED, data, classifier={"examples": [{"text": "y", "label": written}]}, file="data.jsonl"
    )
    assert project.run().values["score"] == 1
    assert json.loads(api.calls[0].turns[-2]["content"]) == sent


def test_a_python_name_in_the_config_gets_the_alias_as_its_suggestion(project):
    data = [{"id": "1", "text": "x", "label": "a"}]
    set_up(project, ALIASED, data, classifier={"label_field": "ticket_type"})
    assert project.cli("check").refused("label_field", "'ticketType'")
    set_up(project, ALIASED, data, evaluators={"field_overrides": {"ticket_type": {"weight": 2}}})
    assert project.cli("check").refused("field_overrides.ticket_type", "'ticketType'")


@pytest.mark.parametrize("keys", [{}, {"version": "1"}])
def test_an_instance_that_a_function_returns_is_not_validated_again(project, keys):
    project.write(
        "user.py",
        "import evalrun\nfrom models import Ticket\n\ndef classify(text):\n"
        "    return evalrun.Answer(Ticket(ticketType='a', homeAddress={'zip': 'n'}), cost=1)\n",
    )
    set_up(project, with_validator('self.home_address.post_code += "1"', ALIASED), rows(1), "python", keys)
    for _ in range(2):
        assert outputs(project.run()) == [{"ticketType": "a", "homeAddress": {"zip": "n1"}}]


def test_an_instance_of_another_class_must_pass_the_validators(project):
    project.write("user.py", IMPORTS + TICKET + "def classify(text):\n    return Ticket(label='a')\n")
    assert len(set_up(project, with_validator("assert False"), rows(1), "python").run().errors) == 1


@EVERY_WIRE
def test_a_tools_arguments_go_through_its_model(project, api, wire):
    source = 'class Refund(BaseModel):\n    """Refund an order."""\n    order_id: int = Field(alias="id")\n'
    project.write("models.py", IMPORTS + with_validator("self.order_id = 12 // self.order_id", source))
    said = [calling("refund", id=4), calling("refund", id=0), calling("wait")]
    api.answer = lambda call: said[int(call.text)]
    gold = [{"tool": "refund", "arguments": {"order_id": 3}}] * 2 + [{"tool": "wait", "arguments": {}}]
    data = [{"id": str(index), "text": str(index), "label": one} for index, one in enumerate(gold)]
    tools = [{"name": "refund", "schema": "models.py:Refund"}, {"name": "wait"}]
    outcome = project.setup(data, wire, file="data.jsonl", classifier={"tools": tools}).run()
    assert outputs(outcome) == [{"tool": "refund", "arguments": {"id": 3}}, None, gold[2]]
    assert "ZeroDivisionError" in outcome.errors[0]["message"]
    assert outcome.values["score"] == pytest.approx(2 / 3)
    assert "Refund an order." in json.dumps(api.calls[0].body["tools"])


def test_an_input_model_rejects_rows_by_its_validators(project, api):
    source = "class Row(BaseModel):\n    model_config = ConfigDict(strict=True)\n    text: str\n    id: int\n"
    project.write("models.py", IMPORTS + with_validator("assert self.id % 2 == 0", source))
    keys = {"input_schema": "models.py:Row", "reject_label": "b", "prompt": "{{ text }}"}
    outcome = project.setup(rows(4), "openai", dataset={"input": ["text", "id"]}, classifier=keys).run()
    assert sorted(api.texts) == ["a row 0", "a row 2"]
    assert outcome.values["accuracy"] == 1


@pytest.mark.parametrize("reference", ["app/models.py:Ticket", "app.models:Ticket"])
def test_a_model_in_a_package_may_be_set_by_a_variant_or_the_command_line(project, reference):
    project.write("app/__init__.py", "")
    project.write("app/rules.py", "LABEL = 'b'\n")
    project.write(
        "app/models.py", IMPORTS + "from .rules import LABEL\n" + with_validator("self.label = LABEL")
    )
    project.setup(rows(4), variants={"typed": {"schema": reference}})
    assert project.run().values["accuracy"] == 1
    assert project.run("--variant", "typed").values["accuracy"] == 0.5
    assert project.run("--set", f"classifier.schema={reference}").values["accuracy"] == 0.5
    project.write("app/rules.py", "LABEL = 'a'\n")
    assert project.cli("rescore", "last", "--set", f"classifier.schema={reference}").refused("app.rules")


@pytest.mark.parametrize(
    ("source", "written", "message"),
    [
        (TICKET, "models.py:Tiket", "has no function or class 'Tiket'. Did you mean 'Ticket'?"),
        (TICKET, "models.py", "name the model in that file, as in models.py:Ticket"),
        (TICKET, "missing.py:Ticket", "missing.py"),
        (TICKET, "missing.models:Ticket", "No module named 'missing'"),
        ("class Ticket: pass", "models.py:Ticket", "Ticket is not a Pydantic model"),
        ("import nothing_here", "models.py:Ticket", "importing models.py:9 failed: ModuleNotFoundError"),
        ("from pydantic.v1 import BaseModel" + TICKET, "models.py:Ticket", "Ticket is a Pydantic 1 model"),
        (TICKET + "    run: Callable", "models.py:Ticket", "Ticket has no JSON Schema"),
        (TICKET + "    later: 'Missing'", "models.py:Ticket", "`Missing`"),
        ("Ticket = RootModel[list[str]]", "models.py:Ticket", "Put the value in a field of a BaseModel"),
        (TICKET, {"class": "models.py:Ticket", "descriptions": {"lable": "x"}}, "Did you mean 'label'?"),
    ],
)
def test_a_model_that_cannot_serve_is_refused(project, source, written, message):
    set_up(project, source, classifier={"schema": written})
    assert project.cli("check").refused("evalrun.yaml:", "classifier.schema", message)
