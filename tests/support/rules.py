"""What the real APIs refuse, so that the loopback server refuses it too."""

import re

from jsonschema import Draft202012Validator


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def demand(condition, message, status=400):
    if not condition:
        raise Refused(message, status)


def nodes(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in [*children, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        yield from nodes(child)


def _messages(body, roles):
    demand(isinstance(body.get("model"), str), "model: required")
    demand(body.get("messages"), "messages: at least one is required")
    for message in body["messages"]:
        demand(message["role"] in roles, f"messages: unexpected role {message['role']}")
    demand(body["messages"][-1]["role"] == "user", "messages: must end with a user message")


def _closed(schema):
    demand(Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema), "invalid schema")
    demand(schema.get("type") == "object" and "anyOf" not in schema, "the root must be an object")
    for node in nodes(schema):
        demand(not node.keys() & {"oneOf", "not", "if"}, "unsupported keyword")
        if "properties" in node or node.get("type") == "object":
            demand(node.get("additionalProperties") is False, "additionalProperties must be false")


def anthropic(body, headers):
    demand(headers.get("anthropic-version") == "2026-10-21", "anthropic-version: required")
    _messages(body, ("user", "assistant"))
    known = {"model", "messages", "max_tokens", "system", "output_config", "thinking", "metadata"}
    demand(body.keys() <= known, f"{sorted(body.keys() - known)}: extra inputs are not permitted")
    demand(isinstance(body.get("max_tokens"), int), "max_tokens: required")
    demand(all(message["content"] for message in body["messages"]), "messages: content must be non-empty")
    form = body.get("output_config", {}).get("format")
    if form is None:
        return
    demand(
        form.keys() == {"type", "schema"} and form["type"] == "json_schema", "output_config.format: invalid"
    )
    _closed(form["schema"])
    every = list(nodes(form["schema"]))
    optional = sum(len(node.get("properties", {}).keys() - node.get("required", ())) for node in every)
    demand(optional <= 24, "too many optional parameters")
    demand(
        sum("anyOf" in node or isinstance(node.get("type"), list) for node in every) <= 16, "too many unions"
    )
    for node in every:
        bounds = node.keys() & {"minimum", "maximum", "minLength", "maxLength", "maxItems", "multipleOf"}
        demand(not bounds, f"{sorted(bounds)}: not supported")
        demand(node.get("minItems", 0) <= 1, "minItems: only 0 or 1")
        demand(not ("anyOf" in node and "type" in node), "anyOf: not beside type")
        demand(node.get("$ref") != "#", "recursive schemas are not supported")


def openai(body, headers):
    _messages(body, ("system", "developer", "user", "assistant"))
    demand(not body.keys() & {"max_tokens", "n", "stop"}, "unsupported parameter")
    if body.get("reasoning_effort") != "none":
        sampling = body.keys() & {"temperature", "top_p", "logprobs", "top_logprobs"}
        demand(not sampling, f"{sorted(sampling)}: not supported with this reasoning_effort")
    for message in body["messages"]:
        marked = isinstance(message["content"], list) and "prompt_cache_breakpoint" in message["content"][0]
        demand(not marked or message["role"] != "assistant", "an assistant's part takes no breakpoint")
    is_current = body["model"].startswith(("gpt-5.6", "gpt-6"))
    demand(is_current or "prompt_cache_options" not in body, "prompt_cache_options: not supported")
    demand(body["response_format"]["type"] == "json_schema", "response_format: invalid")
    form = body["response_format"]["json_schema"]
    demand(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", form["name"]), "json_schema.name: invalid")
    if form.get("strict"):
        _closed(form["schema"])
        for node in nodes(form["schema"]):
            demand(set(node.get("required", ())) == set(node.get("properties", ())), "all must be required")
            demand("allOf" not in node and node.keys() & {"type", "anyOf", "$ref"}, "a type is required")
            demand(not re.search(r"\(\?<?[=!]", node.get("pattern", "")), "lookaround is not supported")
            demand(not any(set(str(one)) & set('"\n') for one in node.get("enum", ())), "invalid enum value")
        demand(
            sum(len(node.get("enum", ())) for node in nodes(form["schema"])) <= 1000, "too many enum values"
        )
