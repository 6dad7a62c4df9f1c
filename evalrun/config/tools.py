"""Tool-calling tasks: the tools in `classifier.tools`, and the schema of an answer that chooses one."""

import copy
import re
from typing import NamedTuple

from evalrun.config.models import UserModel
from evalrun.core.errors import UsageError
from evalrun.core.schemas import Schema, Shape, subschemas

# An answer has two fields: the chosen tool's name, and its arguments.
TOOL = "tool"
ARGUMENTS = "arguments"
NO_TOOL = "none"  # the value of `tool` when the classifier calls no tool
_NAME = r"[A-Za-z0-9_-]{1,64}"
_NO_ARGUMENTS: Schema = {"type": "object", "properties": {}}


class Tool(NamedTuple):
    """A tool that the classifier may choose to call."""

    name: str
    description: str
    schema: Schema  # of its arguments
    model: UserModel | None = None  # the Pydantic model that the schema comes from


def make_tool(
    name: str, description: str, schema: Schema | None, model: UserModel | None, earlier: list[Tool]
) -> Tool:
    """Build a `Tool`. Raises UsageError if its name or schema is invalid, or its name is in `earlier`."""
    if not re.fullmatch(_NAME, name):
        raise UsageError("a tool's name is up to 64 letters, digits, _ and -. Rename it.")
    if name.casefold() == NO_TOOL:
        raise UsageError(f"'{NO_TOOL}' is the answer when no tool is called. Rename or remove this one.")
    if any(name == tool.name for tool in earlier):
        raise UsageError(f"the tool '{name}' is listed twice. Remove one.")
    schema = {"type": "object", **(schema or _NO_ARGUMENTS)}
    if Shape(schema).types != {"object"}:
        raise UsageError("a tool's schema must be an object, with a property for each argument.")
    return Tool(name, description or (model.docstring if model else ""), schema, model)


def answer_schema(tools: list[Tool], chosen: str | None = None) -> Schema:
    """Return the JSON Schema of a `{tool, arguments}` answer.

    With `chosen`, the arguments must fit that tool. Otherwise they may fit any tool. The narrower schema is
    needed because two tools may give the same argument different types.
    """
    possible = [tool.schema for tool in tools if chosen in (None, tool.name)]
    if chosen == NO_TOOL:
        possible = [{**_NO_ARGUMENTS, "maxProperties": 0}]
    place = f"#/properties/{ARGUMENTS}"
    if chosen:
        arguments = _with_refs_under(possible[0], place)
    else:
        arguments = {
            "anyOf": [
                _with_refs_under(schema, f"{place}/anyOf/{index}") for index, schema in enumerate(possible)
            ]
        }
    names = {"type": "string", "enum": [*(tool.name for tool in tools), NO_TOOL]}
    return {"type": "object", "properties": {TOOL: names, ARGUMENTS: arguments}, "required": [TOOL]}


def _with_refs_under(schema: Schema, place: str) -> Schema:
    """Copy a schema, and rewrite each `$ref` to work when it is embedded at the JSON pointer `place`."""
    moved = copy.deepcopy(schema)
    moved.pop("$id", None)
    for node in {id(node): node for node in subschemas(moved)}.values():
        if isinstance(node.get("$ref"), str):
            node["$ref"] = place + node["$ref"].removeprefix("#")
    return moved
