"""JSON Schema helpers: read a schema from YAML, check it, validate against it, and navigate it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from evalrun.core.errors import UsageError, clip
from evalrun.core.jsontext import json_equal
from evalrun.core.yamltext import UnquotedScalar, is_null, to_plain_data

Schema = dict[str, Any]

# Under these keywords the keys are names that the user chose, and each value is a schema.
_MAP_KEYWORDS = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")
# These keywords hold data, which must not be walked even if it looks like a schema.
_DATA_KEYWORDS = ("enum", "const", "default", "examples")
# These keywords hold text, even where YAML would read `null` or `1` as another type.
_TEXT_KEYWORDS = ("type", "required", "description", "title", "pattern")
# A schema may be defined in terms of itself, so a walk through it stops after this many levels.
_MAX_WALK = 8


def from_yaml(node: Any) -> Any:
    """Convert a schema parsed from YAML to plain data, keeping the spelling of a string enum's values."""
    if isinstance(node, list):
        return [from_yaml(item) for item in node]
    if not isinstance(node, dict):
        return to_plain_data(node)
    schema = {keyword: _keyword_from_yaml(keyword, value) for keyword, value in node.items()}
    if isinstance(node.get("enum"), list):
        schema["enum"] = _enum_from_yaml(node["enum"], _types(schema))
    return schema


def _keyword_from_yaml(keyword: str, value: Any) -> Any:
    if keyword in _MAP_KEYWORDS and isinstance(value, dict):
        return {name: from_yaml(item) for name, item in value.items()}
    if keyword not in _TEXT_KEYWORDS:
        return from_yaml(value)
    if isinstance(value, list):
        return [_as_written(item) for item in value]
    return _as_written(value)


def _enum_from_yaml(items: list[Any], types: set[str]) -> list[Any]:
    """Convert the values of a schema's `enum` from parsed YAML to plain data.

    `types` holds the names under the schema's `type`. In an enum of strings, unquoted values such as `010`
    and `true` stay as the text that was written.
    """
    values = [from_yaml(item) for item in items]
    if types == {"string"}:
        return [_as_written(item) for item in items]
    untyped_text = not types and any(isinstance(value, str) for value in values)
    if untyped_text or types == {"string", "null"}:
        return [None if is_null(item) else _as_written(item) for item in items]
    return values


def _as_written(value: Any) -> Any:
    """Return an unquoted scalar as the text that was written, and anything else as plain data."""
    return str(value) if isinstance(value, UnquotedScalar) else to_plain_data(value)


def _types(schema: Schema) -> set[str]:
    """Return the type names under a schema's `type`, which may be one name or a list."""
    declared = schema.get("type")
    names = declared if isinstance(declared, list) else [declared]
    return {name for name in names if isinstance(name, str)}


def subschemas(node: Any) -> Iterator[Schema]:
    """Yield a schema and every schema written inside it, without following references."""
    if isinstance(node, list):
        for item in node:
            yield from subschemas(item)
    elif isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            if keyword in _MAP_KEYWORDS and isinstance(value, dict):
                yield from subschemas(list(value.values()))
            elif keyword not in _DATA_KEYWORDS:
                yield from subschemas(value)


def resolve_ref(root: Schema, ref: str) -> Any:
    """Return the part of `root` that a reference such as `#/$defs/address` points to.

    Raises `UsageError` if it points to nothing, or to another document.
    """
    if ref != "#" and not ref.startswith("#/"):
        raise UsageError("a $ref points outside the schema, and is never fetched. Copy it under $defs.")
    node: Any = root
    try:
        for part in ref.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")  # These are JSON Pointer's escapes.
            node = node[int(key)] if isinstance(node, list) else node[key]
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"the $ref '{ref}' points at nothing. Check its name under $defs.") from None
    return node


def _validator_class(schema: Schema) -> Any:
    """Return the validator class for the draft that `$schema` names, by default draft 2020-12."""
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, Draft202012Validator)


def check(schema: Schema) -> None:
    """Raise `UsageError` unless the schema is valid and all its references resolve within it."""
    from jsonschema import SchemaError

    # A `$schema` that is not text cannot be looked up, so the default draft is left to report it.
    names_a_draft = isinstance(schema.get("$schema"), str)
    validator_class = _validator_class(schema if names_a_draft else {})
    try:
        validator_class.check_schema(schema)
    except SchemaError as error:
        place = ".".join(map(str, error.absolute_path))
        raise UsageError(f"not a valid JSON Schema at '{place}': {clip(error.message, 200)}.") from None
    _check_references(schema)


def _check_references(schema: Schema) -> None:
    """Raise `UsageError` if any reference is external, points to nothing, or forms a loop."""
    try:
        for node in subschemas(schema):
            for keyword in ("$ref", "$dynamicRef"):
                ref = node.get(keyword)
                if isinstance(ref, str):
                    # A Shape follows references to their end, so making one finds a loop.
                    Shape(schema, resolve_ref(schema, ref))
    except RecursionError:
        raise UsageError("a $ref leads back to itself. Point it at a real schema.") from None


def validator(schema: Schema) -> Callable[[Any], str | None]:
    """Compile a schema into a function that returns why a value is invalid, or None if it is valid."""
    from jsonschema.exceptions import best_match
    from referencing import Registry

    validator_class = _validator_class(schema)
    # The default registry would fetch a remote reference, and an empty one fetches nothing.
    compiled = validator_class(schema, registry=Registry(), format_checker=validator_class.FORMAT_CHECKER)

    def fault(value: Any) -> str | None:
        error = best_match(compiled.iter_errors(value))
        if error is None:
            return None
        place = ".".join(map(str, error.absolute_path))
        return f"{place}: {error.message}" if place else str(error.message)

    return fault


def described_fields(schema: Schema) -> Iterator[tuple[str, Schema]]:
    """Yield the path of each field that holds plain values, with the schema node for its description."""
    for path, shape in Shape(schema).paths():
        if shape.parts and not shape.names and not shape.item.names:
            yield path, next((part for part in shape.parts if "description" in part), shape.parts[0])


def _flatten(root: Schema, node: Any) -> Iterator[Schema]:
    """Yield a schema, and every schema that it includes through `$ref`, `allOf`, `anyOf` or `oneOf`."""
    if not isinstance(node, dict):
        return
    yield node
    if "$ref" in node:
        yield from _flatten(root, resolve_ref(root, node["$ref"]))
    for branch in (*node.get("allOf", ()), *node.get("anyOf", ()), *node.get("oneOf", ())):
        yield from _flatten(root, branch)


def _listed_values(parts: list[Schema]) -> list[Any]:
    """Return all the values under `enum` and `const` in these schemas."""
    enums = [value for part in parts for value in part.get("enum", ())]
    constants = [part["const"] for part in parts if "const" in part]
    return enums + constants


def tuple_item_schemas(schema: Schema) -> list[Any]:
    """Return the schema of each position of a tuple, or an empty list if this is not a tuple.

    They are under `prefixItems`, or under `items` in drafts before 2020-12.
    """
    listed = schema.get("prefixItems", schema.get("items"))
    return listed if isinstance(listed, list) else []


def _distinct(values: list[Any]) -> list[Any]:
    """Return the values without repeats, in order, by JSON's rules of equality."""
    # A set would take 1 and true for one value, and cannot hold a list or an object.
    kept: list[Any] = []
    for value in values:
        if not any(json_equal(value, seen) for seen in kept):
            kept.append(value)
    return kept


class Shape:
    """A summary of what a schema allows for one value, merged over its references and alternatives.

    `nodes` are the subschemas of `root` that describe the value. With none, the value is the whole answer.
    `spellings` holds groups of names that stand for one property, such as a Pydantic field's name and alias.

    Attributes:
        parts: Those subschemas, with everything that they include.
        types: The JSON types that any part names.
        names: The properties that any part lists, in order.
        required: The properties that any part requires.
        enum: The allowed values other than null, if the schema lists them.
        nullable: Whether null is allowed.
    """

    def __init__(self, root: Schema, *nodes: Any, spellings: Sequence[Sequence[str]] = ()) -> None:
        if not nodes:
            nodes = (root,)
        self.root = root
        self.spellings = spellings
        self.parts = [part for node in nodes for part in _flatten(root, node)]
        self.types = {name for part in self.parts for name in _types(part)}
        self.required = {name for part in self.parts for name in part.get("required", ())}
        self.names = list(dict.fromkeys(name for part in self.parts for name in part.get("properties", ())))
        values = _listed_values(self.parts)
        self.enum = _distinct([value for value in values if value is not None])
        allows_anything = not self.types and not values
        self.nullable = allows_anything or "null" in self.types or None in values
        self._children: dict[str, Shape | None] = {}

    def _inner(self, *nodes: Any) -> "Shape":
        return Shape(self.root, *nodes, spellings=self.spellings)

    def name_for(self, key: str) -> str:
        """Return the property that `key` is another spelling of, or else `key` itself."""
        if not self.spellings or key in self.names:
            return key
        found = {name for group in self.spellings if key in group for name in group if name in self.names}
        return found.pop() if len(found) == 1 else key

    def child(self, name: str) -> "Shape | None":
        """Return what the schema allows for the property `name`, or None if it leaves no place for one."""
        if name not in self._children:
            self._children[name] = self._find_child(name)
        return self._children[name]

    def _find_child(self, name: str) -> "Shape | None":
        listed = [part["properties"][name] for part in self.parts if name in part.get("properties", ())]
        if listed:
            return self._inner(*listed)
        additional = [part["additionalProperties"] for part in self.parts if part.get("additionalProperties")]
        if additional:
            return self._inner(*additional)
        may_be_object = not self.types or "object" in self.types
        if may_be_object and not self.names and not self.enum:
            return self._inner({})  # The empty schema allows anything.
        return None

    @cached_property
    def item(self) -> "Shape":
        """What the schema allows for an item of this array, at any position.

        The result allows anything if the schema does not describe the items.
        """
        nodes = [node for part in self.parts for node in (*tuple_item_schemas(part), part.get("items"))]
        return self._inner({}, *nodes)

    @cached_property
    def positions(self) -> list["Shape"]:
        """What the schema allows at each position, if this is a tuple (an array with `prefixItems`).

        The list is empty for any other value.
        """
        length = max((len(tuple_item_schemas(part)) for part in self.parts), default=0)
        return [self._position(index) for index in range(length)]

    @cached_property
    def _item_after_tuple(self) -> "Shape":
        """What the schema allows for an array's items after any that have a schema for their position.

        In an ordinary list no position has its own schema, so this covers every item.
        """
        return self._position(len(self.positions))

    def _position(self, index: int) -> "Shape":
        nodes = []
        for part in self.parts:
            listed = tuple_item_schemas(part)
            nodes.append(listed[index] if index < len(listed) else part.get("items"))
        return self._inner({}, *nodes)

    def item_at(self, index: int) -> "Shape":
        """Return what the schema allows for the item at `index` in this list or tuple."""
        return self.positions[index] if index < len(self.positions) else self._item_after_tuple

    @property
    def labels(self) -> list[Any]:
        """The labels that this value may contain, if it is a list whose items come from an `enum`.

        The result is empty for any other value, including a tuple.
        """
        return [] if self.positions else self.item.enum

    @cached_property
    def is_set(self) -> bool:
        """Whether an array's order does not matter, because it has `uniqueItems` or its items are an enum."""
        return bool(self.labels) or any(part.get("uniqueItems") for part in self.parts)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The `default` that the schema gives each property of this object, by the property's name.

        A property is left out if its default is null, or if parts of the schema give it different defaults.
        """
        found = {}
        for name in self.names:
            child = self.child(name)
            declared = _distinct(
                [part["default"] for part in child.parts if "default" in part] if child else []
            )
            if len(declared) == 1 and declared[0] is not None:
                found[name] = declared[0]
        return found

    def at(self, path: str) -> "Shape | None":
        """Return what the schema allows for the field at a dotted path, or None if there is no such field.

        Lists are stepped through: `items.price` is the price of any item.
        """
        shape = self
        for _ in range(_MAX_WALK):
            if "array" in shape.types:
                shape = shape.item
        if path in shape.names:  # A property's own name may hold a dot.
            return shape.child(path)
        name, _, rest = path.partition(".")
        child = shape.child(name)
        if child and rest:
            return child.at(rest)
        return child

    def paths(self, depth: int = _MAX_WALK) -> Iterator[tuple[str, "Shape"]]:
        """Yield the dotted path and the `Shape` of every field inside this value, to `depth` levels."""
        if depth == 0:
            return
        shape = self.item if "array" in self.types else self
        for name in shape.names:
            child = shape.child(name)
            if child is None:
                continue
            yield name, child
            for path, descendant in child.paths(depth - 1):
                yield f"{name}.{path}", descendant

    @property
    def is_number(self) -> bool:
        """Whether the schema allows a number here and no string, so that text must be parsed as a number."""
        return bool(self.types & {"number", "integer"}) and "string" not in self.types
