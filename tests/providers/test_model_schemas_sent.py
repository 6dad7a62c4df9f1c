"""The schema that is sent for a Pydantic model is the one that the vendor's own SDK sends."""

import json
from pathlib import Path

import pytest
from support import schema_models
from support.project import rows
from support.schema_models import MODELS
from support.server import KEY, Raw, envelope

SOURCE = Path(schema_models.__file__).read_text("utf-8")
ASKED = [{"role": "user", "content": "a"}]


@pytest.fixture
def sent(api):
    """The body of each request, by its model's name. The server takes any schema."""
    bodies = {}

    def reply(wire, body, headers, path=""):
        bodies[body["model"]] = body
        return Raw(400, {}) if body["model"] == "sdk" else Raw(200, envelope(wire, "a"))

    api.reply = reply
    return bodies


def sweep_every_model(project, wire, keys_for):
    project.write("models.py", SOURCE)
    variants = {
        one.__name__: {"model": one.__name__, **keys_for(f"models.py:{one.__name__}")} for one in MODELS
    }
    base = keys_for("models.py:Plain")
    data = [{"id": "1", "text": "a", "label": "find" if "tools" in base else "a"}]
    outcome = project.setup(data, wire, classifier=base, variants=variants).cli("sweep")
    assert outcome.code != 2, outcome.said


def as_the_answer(reference):
    return {"schema": reference, "label_field": "label"}


def as_a_tool(reference):
    return {"tools": [{"name": "find", "schema": reference}]}


def property_order(value):
    """Return the names in every `properties`, since a model writes the fields in that order."""
    if isinstance(value, list):
        return list(map(property_order, value))
    if not isinstance(value, dict):
        return None
    return [list(value.get("properties", ())), {key: property_order(item) for key, item in value.items()}]


def ask_the_sdk(api, wire, model):
    if wire == "anthropic":
        import anthropic

        with (
            anthropic.Anthropic(base_url=api.url, api_key=KEY) as client,
            pytest.raises(anthropic.BadRequestError),
        ):
            client.messages.parse(model="sdk", max_tokens=9, messages=ASKED, output_format=model)
        return
    import openai

    with (
        openai.OpenAI(base_url=f"{api.url}/v1", api_key=KEY) as client,
        pytest.raises(openai.BadRequestError),
    ):
        if wire == "openai":
            client.chat.completions.parse(model="sdk", messages=ASKED, response_format=model)
        else:
            client.responses.parse(model="sdk", input=ASKED, text_format=model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wire", "key"), [("openai", "response_format"), ("responses", "text"), ("anthropic", "output_config")]
)
def test_the_answers_schema_is_the_sdks(project, api, sent, wire, key):
    sweep_every_model(project, wire, as_the_answer)
    for model in MODELS:
        ask_the_sdk(api, wire, model)
        ours, theirs = sent[model.__name__][key], sent["sdk"][key]
        assert ours == theirs, model
        assert property_order(ours) == property_order(theirs), model


@pytest.mark.slow
@pytest.mark.parametrize("wire", ["openai", "responses"])
def test_a_tool_is_openais_pydantic_function_tool(project, api, sent, wire):
    import openai

    sweep_every_model(project, wire, as_a_tool)
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key=KEY) as client:
        for model in MODELS:
            tools = [openai.pydantic_function_tool(model, name="find")]
            parse, key = (
                (client.chat.completions.parse, "messages")
                if wire == "openai"
                else (client.responses.parse, "input")
            )
            with pytest.raises(openai.BadRequestError):
                parse(model="sdk", tools=tools, **{key: ASKED})
            # For the Responses API, the SDK sends a null where there is no description.
            theirs = [{key: value for key, value in one.items() if value} for one in sent["sdk"]["tools"]]
            assert sent[model.__name__]["tools"] == theirs, model


@pytest.mark.slow
def test_a_strict_tool_has_anthropics_transformed_schema(project, sent):
    import anthropic

    sweep_every_model(project, "anthropic", as_a_tool)
    loose = []
    for model in MODELS:
        [tool] = sent[model.__name__]["tools"]
        if tool.get("strict"):
            assert tool["input_schema"] == anthropic.transform_schema(model), model
        else:
            assert tool["input_schema"] == {"type": "object", **model.model_json_schema()}
            loose.append(model.__name__)
    assert loose == ["Open", "WithTree", "Recursive"]


def test_openai_gets_the_classs_name_and_its_strict_schema(project, api):
    project.write("models.py", SOURCE)
    api.answer = lambda call: {"label": "a", "reason": "Because."}
    assert project.setup(rows(1), "openai", classifier={"schema": "models.py:Described"}).run().errors == []
    form = api.calls[0].body["response_format"]["json_schema"]
    assert (form["name"], form["strict"]) == ("Described", True)
    assert form["schema"] == {**schema_models.Described.model_json_schema(), "additionalProperties": False}


def test_answer_tool_sends_the_same_schema_as_the_tool_named_answer(project, api):
    project.write("models.py", SOURCE)
    project.setup(rows(1), "openai", classifier={"schema": "models.py:Plain", "answer": "tool"}).run()
    function = api.calls[0].body["tools"][0]["function"]
    assert function["name"] == "answer"
    assert function["parameters"] == {
        **schema_models.Plain.model_json_schema(),
        "additionalProperties": False,
    }


def test_a_name_that_openai_would_refuse_is_repaired(project, api):
    project.write("models.py", SOURCE + "Listing = Page[Address]\n")
    project.setup(rows(1), "openai", classifier={"schema": "models.py:Listing"}).run()
    assert api.calls[0].body["response_format"]["json_schema"]["name"] == "Page_Address_"


def test_what_the_vendor_itself_cannot_enforce_is_treated_as_a_json_schema_is(project):
    project.write("models.py", SOURCE)
    own_servers = {"OPENAI_BASE_URL": None, "ANTHROPIC_BASE_URL": None}  # A dry run makes no call.
    project.setup(rows(1), "openai", classifier={"schema": "models.py:Open"})
    assert json.dumps({"strict": False})[1:-1] in project.cli("run", "--dry-run", "--all", **own_servers).said
    project.setup(rows(1), "anthropic", classifier={"schema": "models.py:Recursive"})
    assert project.cli("check", **own_servers).refused("Anthropic takes no recursive schema")
