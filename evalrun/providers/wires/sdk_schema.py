"""The schema that each vendor's own Python SDK sends for a Pydantic model.

An application that passes its model to the SDK then makes the request that evalrun tested. The tests compare
these functions with the real SDKs. `vendor_schema.py` adapts a plain JSON Schema, by evalrun's own rules.
"""

import copy
from collections.abc import Iterator
from typing import Any

from evalrun.core.errors import UsageError
from evalrun.core.schemas import Schema, resolve_ref, subschemas

_ANTHROPIC_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri"}
_ANTHROPIC_FORMATS |= {"ipv4", "ipv6", "uuid"}
# OpenAI's SDK leaves every `oneOf` alone if a list or an object stands under any other keyword.
_OPENAI_KNOWN_KEYWORDS = {"$defs", "properties", "items", "anyOf", "oneOf", "discriminator", "mapping"}
_OPENAI_KNOWN_KEYWORDS |= {"const", "default", "enum", "examples", "required", "type"}


def for_openai(schema: Schema) -> Schema | None:
    """Return a model's JSON Schema as OpenAI's SDK sends it, or None if the SDK fails on it.

    Objects are closed, all their properties become required, and null defaults are removed.
    """
    root = copy.deepcopy(schema)
    try:
        _make_strict(root, root)
    except RecursionError:  # A described reference to an enclosing model would be written out for ever.
        return None
    nodes = list(subschemas(root))
    containers = {key for node in nodes for key, value in node.items() if isinstance(value, dict | list)}
    if containers <= _OPENAI_KNOWN_KEYWORDS:
        for node in nodes[1:]:
            if "oneOf" in node and _has_one_text_tag_each(node, root):
                node["anyOf"] = node.pop("oneOf")
    return root


def _make_strict(node: Schema, root: Schema) -> None:
    for child in _strict_children(node):
        _make_strict(child, root)
    if node.get("type") == "object":
        node.setdefault("additionalProperties", False)
    if "properties" in node:
        node["required"] = list(node["properties"])
    if len(node.get("allOf", ())) == 1:
        node |= node.pop("allOf")[0]
    if "default" in node and node["default"] is None:
        del node["default"]
    if "$ref" in node and len(node) > 1:  # Strict mode allows no keyword beside a reference.
        for keyword, value in resolve_ref(root, node.pop("$ref")).items():
            node.setdefault(keyword, value)
        _make_strict(node, root)


def _strict_children(node: Schema) -> Iterator[Schema]:
    """Yield the subschemas that OpenAI's SDK rewrites. It does not enter a tuple, a `oneOf` or a dict."""
    named = [*node.get("$defs", {}).values(), *node.get("properties", {}).values()]
    children = [*named, node.get("items"), *node.get("anyOf", ()), *node.get("allOf", ())]
    return (child for child in children if isinstance(child, dict))


def _has_one_text_tag_each(union: Schema, root: Schema) -> bool:
    """Whether a union's discriminator gives each of its models a single string, so no value fits two."""
    discriminator = union.get("discriminator")
    if not isinstance(discriminator, dict) or len(union["oneOf"]) < 2:
        return False
    tags = {}
    for branch in union["oneOf"]:
        model = resolve_ref(root, branch["$ref"]) if list(branch) == ["$ref"] else {}
        tag = model.get("properties", {}).get(discriminator["propertyName"], {})
        if tag.get("type") != "string" or "const" not in tag:
            return False
        tags[tag["const"]] = branch["$ref"]
    return bool(tags == discriminator.get("mapping"))


def for_anthropic(schema: Schema) -> Schema:
    """Return a model's JSON Schema as Anthropic's SDK sends it.

    Objects are closed, and each keyword that Anthropic does not enforce is added to the description. Raises
    `UsageError` for a value that has no type, on which the SDK fails too.
    """
    rest = dict(schema)  # Each step pops the keywords that it has dealt with.
    sent: Schema = {}
    if "$defs" in rest:
        sent["$defs"] = {name: for_anthropic(node) for name, node in rest.pop("$defs").items()}
    if "$ref" in rest:
        return sent | _take(rest, "$ref", "description")
    sent |= _anthropic_type(rest)
    sent |= _take(rest, "description", "title")
    sent |= _anthropic_contents(rest, sent.get("type"))
    if rest:
        unenforced = ", ".join(f"{keyword}: {value}" for keyword, value in rest.items())
        sent["description"] = "\n\n".join([*_take(sent, "description").values(), f"{{{unenforced}}}"])
    return sent


def _take(node: Schema, *keywords: str) -> Schema:
    """Remove from a schema those of the keywords that it has, and return them."""
    return {keyword: node.pop(keyword) for keyword in keywords if keyword in node}


def _anthropic_type(rest: Schema) -> Schema:
    """Take the keywords that say what kind of value a schema allows: its options, branches or type."""
    sent: Schema = {}
    if rest.get("enum") and not any(isinstance(value, dict | list) for value in rest["enum"]):
        sent |= _take(rest, "enum")
    if not isinstance(rest.get("const"), dict | list):
        sent |= _take(rest, "const")
    kind = _take(rest, "type")
    for keyword, branches in _take(rest, "anyOf", "oneOf", "allOf").items():
        return sent | {keyword.replace("oneOf", "anyOf"): list(map(for_anthropic, branches))}
    if not sent and not kind:
        raise UsageError("Anthropic needs a type for each field of the model. Replace `Any` with one.")
    return sent or kind


def _anthropic_contents(rest: Schema, kind: Any) -> Schema:
    """Take the keywords that Anthropic enforces for an object, a string or an array."""
    kinds = kind if isinstance(kind, list) else [kind]
    sent: Schema = {}
    if "object" in kinds:
        rest.pop("additionalProperties", None)
        properties = {name: for_anthropic(node) for name, node in rest.pop("properties", {}).items()}
        sent |= {"properties": properties, "additionalProperties": False, **_take(rest, "required")}
    if "array" in kinds and "items" in rest:
        sent["items"] = for_anthropic(rest.pop("items"))
    for owner, keyword, enforced in (("string", "format", _ANTHROPIC_FORMATS), ("array", "minItems", (0, 1))):
        if owner in kinds and keyword in rest:
            value = rest.pop(keyword)
            (sent if value in enforced else rest)[keyword] = value  # So it is described last.
    return sent
