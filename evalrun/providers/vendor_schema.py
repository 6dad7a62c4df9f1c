"""Rewrites the user's schema into the subset that a vendor enforces.

What is left out goes into the description, for the model to read; every reply is still checked against it.
"""

from collections.abc import Callable
from typing import Any

from evalrun.core.errors import UsageError
from evalrun.core.jsontext import dumps
from evalrun.core.schemas import Schema, Shape, subschemas, target

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_SILENT = {"$schema", "$id", "$comment", "$defs", "definitions", "additionalProperties", "title"}
_BOUNDS = {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "pattern",
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def for_anthropic(schema: Schema) -> Schema:
    def keeps(key: str, value: Any) -> bool:
        return key == "minItems" and value in (0, 1)

    return _Adapter(schema, keeps, openai=False).adapt(schema, "the answer", ())


def for_openai(schema: Schema) -> Schema | None:
    """None if strict mode cannot express the schema."""
    adapter = _Adapter(schema, lambda key, _: key in _BOUNDS, openai=True)
    try:
        strict = adapter.adapt(schema, "the answer", ())
    except UsageError:
        return None
    if adapter.definitions:
        strict["$defs"] = adapter.definitions
    enums = [node["enum"] for node in subschemas(strict) if "enum" in node]
    too_large = sum(map(len, enums)) > 1000 or any(
        len(enum) > 250 and len(dumps(enum)) > 15_000 for enum in enums
    )
    return None if too_large else strict


class _Adapter:
    def __init__(self, root: Schema, keeps: Callable[[str, Any], bool], *, openai: bool) -> None:
        self.root, self.keeps, self.openai = root, keeps, openai
        self.definitions: dict[str, Schema] = {}

    def adapt(self, node: Any, place: str, inside: tuple[str, ...]) -> Schema:
        """References are inlined, which sidesteps each vendor's rules on what may stand beside one."""
        node = dict(node) if isinstance(node, dict) else {}
        if node.get("$ref") in inside:
            return self.recursive(node["$ref"], place)
        while "$ref" in node or "allOf" in node:
            parts = node.pop("allOf", [])
            if "$ref" in node:
                inside = (*inside, node["$ref"])
                parts = [target(self.root, node.pop("$ref")), *parts]
            for part in parts:
                node = _combine(part, node)
        branches = node.pop("anyOf", None) or node.pop("oneOf", None)
        if branches and "properties" not in node:
            words = {"description": node.pop("description")} if "description" in node else {}
            return {
                "anyOf": [self.adapt(_combine(node, branch), place, inside) for branch in branches],
                **words,
            }
        if branches:
            node["anyOf"] = branches  # conditions on the object's own properties: described, not enforced
        return self.plain(node, place, inside)

    def recursive(self, ref: str, place: str) -> Schema:
        if not self.openai:
            raise UsageError(
                f"Anthropic takes no recursive schema, as at {place}. Write out the levels you need."
            )
        name = "".join(letter if letter.isalnum() else "_" for letter in ref)
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self.adapt(target(self.root, ref), place, (ref,))
        return {"$ref": f"#/$defs/{name}"}

    def plain(self, node: Schema, place: str, inside: tuple[str, ...]) -> Schema:
        kind = node.pop("type", None) or (
            "object" if "properties" in node else "array" if "items" in node else None
        )
        kinds = kind if isinstance(kind, list) else [kind]
        adapted: Schema = {"type": kind}
        if "enum" in node or "const" in node:
            values = [node.pop("const")] if "const" in node else node["enum"]
            node.pop("enum", None)
            found = list(dict.fromkeys(_JSON_TYPES.get(type(value), "object") for value in values))
            # OpenAI wants a type on everything; Anthropic's own client drops it beside an enum.
            adapted = {"type": found[0] if len(found) == 1 else found} if self.openai else {}
            adapted["enum"] = values
        elif kind is None or ("object" in kinds and not node.get("properties")):
            raise UsageError(
                f"Anthropic needs a type for {place}, and the properties of an object. Add them."
            )
        elif "object" in kinds:
            if isinstance(node.get("additionalProperties"), dict) and self.openai:
                raise UsageError("strict mode closes every object")
            adapted |= self.properties(node.pop("properties"), node.pop("required", []), inside)
        elif "array" in kinds:
            adapted["items"] = self.adapt(node.pop("items", None), f"the items of {place}", inside)
        description, rest = node.pop("description", ""), {}
        for key, value in node.items():
            if self.keeps(key, value) or (key == "format" and value in _FORMATS):
                adapted[key] = value
            elif key not in _SILENT:
                rest[key] = value
        if description or rest:
            adapted["description"] = f"{description}\n{dumps(rest) if rest else ''}".strip()
        return adapted

    def properties(self, given: Schema, required: list[str], inside: tuple[str, ...]) -> Schema:
        # Claude can skip an optional property that stands before a required one.
        names = list(given) if self.openai else sorted(given, key=lambda name: name not in required)
        adapted = {name: self.adapt(given[name], f"'{name}'", inside) for name in names}
        for name in names if self.openai else ():
            if name not in required and not Shape(self.root, given[name]).nullable:
                adapted[name] = {"anyOf": [adapted[name], {"type": "null"}]}
        required = [name for name in names if self.openai or name in required]
        return {"properties": adapted, "required": required, "additionalProperties": False}


def _combine(base: Any, over: Any) -> Schema:
    base, over = (part if isinstance(part, dict) else {} for part in (base, over))
    combined = {**base, **over}
    if "properties" in combined:
        combined["properties"] = {**base.get("properties", {}), **over.get("properties", {})}
        combined["required"] = [*base.get("required", ()), *over.get("required", ())]
    return combined
