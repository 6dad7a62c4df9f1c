"""Finding one's way around a JSON Schema, and validating against one."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from evalrun.core.errors import UsageError, clip
from evalrun.core.jsontext import same
from evalrun.core.yamltext import Plain, is_null, typed

Schema = dict[str, Any]
_MAPS = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")
_DATA = ("enum", "const", "default", "examples")


def from_yaml(node: Any) -> Any:
    """A schema as plain data, in which the values of a string enum keep their spelling."""
    if isinstance(node, list):
        return [from_yaml(item) for item in node]
    if not isinstance(node, dict):
        return typed(node)
    schema: Schema = {}
    for key, value in node.items():
        if key in _MAPS and isinstance(value, dict):
            schema[key] = {name: from_yaml(item) for name, item in value.items()}
        elif key in ("type", "required", "description", "title", "pattern"):
            schema[key] = [_spelt(item) for item in value] if isinstance(value, list) else _spelt(value)
        else:
            schema[key] = from_yaml(value)
    if isinstance(node.get("enum"), list):
        kinds = set(_listed(schema.get("type")))
        mixed = not kinds and any(isinstance(value, str) for value in schema["enum"])
        if mixed or kinds in ({"string"}, {"string", "null"}):
            nullable = kinds != {"string"}
            schema["enum"] = [None if nullable and is_null(item) else _spelt(item) for item in node["enum"]]
    return schema


def _spelt(value: Any) -> Any:
    return str(value) if isinstance(value, Plain) else typed(value)


def _listed(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def subschemas(node: Any) -> Iterator[Schema]:
    if isinstance(node, list):
        for item in node:
            yield from subschemas(item)
    elif isinstance(node, dict):
        yield node
        for key, value in node.items():
            if key not in _DATA:
                yield from subschemas(
                    list(value.values()) if key in _MAPS and isinstance(value, dict) else value
                )


def target(root: Schema, ref: str) -> Any:
    if ref != "#" and not ref.startswith("#/"):
        raise UsageError("a $ref points outside the schema, and is never fetched. Copy it under $defs.")
    node: Any = root
    try:
        for part in ref.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"the $ref '{ref}' points at nothing. Check its name under $defs.") from None
    return node


def _validator_class(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, Draft202012Validator)


def check(schema: Schema) -> None:
    from jsonschema import SchemaError

    try:
        _validator_class(schema if isinstance(schema.get("$schema"), str) else {}).check_schema(schema)
    except SchemaError as error:
        place = ".".join(map(str, error.absolute_path))
        raise UsageError(f"not a valid JSON Schema at '{place}': {clip(error.message, 200)}.") from None
    try:
        for node in subschemas(schema):
            for key in ("$ref", "$dynamicRef"):
                if isinstance(node.get(key), str):
                    Shape(schema, target(schema, node[key]))
    except RecursionError:
        raise UsageError("a $ref leads back to itself. Point it at a real schema.") from None


def validator(schema: Schema) -> Callable[[Any], str | None]:
    """A function that says what is wrong with a value, if anything."""
    from jsonschema.exceptions import best_match
    from referencing import Registry

    kind = _validator_class(schema)
    compiled = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)  # fetches nothing

    def fault(value: Any) -> str | None:
        if (error := best_match(compiled.iter_errors(value))) is None:
            return None
        place = ".".join(map(str, error.absolute_path))
        return f"{place}: {error.message}" if place else str(error.message)

    return fault


class Shape:
    """What a schema allows at one place, with its references and alternatives flattened."""

    def __init__(self, root: Schema, *nodes: Any) -> None:
        self.root = root
        self.parts = [part for node in nodes or [root] for part in self._flatten(node)]
        self.types = {kind for part in self.parts for kind in _listed(part.get("type"))}
        self.required = {name for part in self.parts for name in part.get("required", ())}
        self.names = list(dict.fromkeys(name for part in self.parts for name in part.get("properties", ())))
        values = [value for part in self.parts for value in part.get("enum", ())]
        values += [part["const"] for part in self.parts if "const" in part]
        self.nullable = "null" in self.types or None in values or not (self.types or values)
        self.enum: list[Any] = []
        for value in values:
            if value is not None and not any(same(value, seen) for seen in self.enum):
                self.enum.append(value)
        self._children: dict[str | None, Shape | None] = {}

    def _flatten(self, node: Any) -> Iterator[Schema]:
        if isinstance(node, dict):
            yield node
            if "$ref" in node:
                yield from self._flatten(target(self.root, node["$ref"]))
            for branch in (*node.get("allOf", ()), *node.get("anyOf", ()), *node.get("oneOf", ())):
                yield from self._flatten(branch)

    def child(self, name: str) -> "Shape | None":
        """The shape of a property, or None if the schema lists its properties and this is not one."""
        if name not in self._children:
            nodes = [part["properties"][name] for part in self.parts if name in part.get("properties", ())]
            nodes = nodes or [extra for part in self.parts if (extra := part.get("additionalProperties"))]
            free = not self.names and not self.enum and (not self.types or "object" in self.types)
            self._children[name] = Shape(self.root, *nodes or [{}]) if nodes or free else None
        return self._children[name]

    @property
    def item(self) -> "Shape":
        if (shape := self._children.get(None)) is None:
            nodes = [part["items"] for part in self.parts if "items" in part]
            shape = self._children[None] = Shape(self.root, *nodes or [{}])
        return shape

    def at(self, path: str) -> "Shape | None":
        """The shape at a dotted path, in which a list is passed through without a name."""
        shape = self
        for _ in range(8):  # bounded, since a list may be defined as a list of itself
            shape = shape.item if "array" in shape.types else shape
        if path in shape.names:
            return shape.child(path)
        name, _, rest = path.partition(".")
        child = shape.child(name)
        return child.at(rest) if child and rest else child

    def paths(self, depth: int = 8) -> Iterator[tuple[str, "Shape"]]:
        """Every dotted path beneath this shape; `depth` cuts off a recursive schema."""
        shape = self.item if "array" in self.types else self
        for name in shape.names if depth else ():
            if child := shape.child(name):
                yield name, child
                yield from ((f"{name}.{path}", leaf) for path, leaf in child.paths(depth - 1))

    @property
    def is_number(self) -> bool:
        return bool(self.types & {"number", "integer"}) and "string" not in self.types
