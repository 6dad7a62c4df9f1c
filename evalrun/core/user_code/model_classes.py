"""Works on the user's Pydantic model in the process that has imported it: reads its schema, and validates.

For `--against git:REF` that is the earlier commit's worker process, so every result here can be sent as JSON.
"""

import dataclasses
import functools
import json
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from evalrun.core.errors import UsageError, clip
from evalrun.core.jsontext import dumps
from evalrun.core.secrets import redact
from evalrun.core.user_code import loading
from evalrun.core.user_code.loading import CodeReference, describe_exception

_FIELD_TYPES = ("model-field", "dataclass-field", "typed-dict-field")  # in Pydantic's core schema
_SHOWN_LENGTH = 300


class Validation(NamedTuple):
    """What a Pydantic model made of one JSON value."""

    data: Any = None  # the values that the instance holds, as JSON
    fault: str | None = None  # why the value is invalid
    is_incomplete: bool = False  # whether missing fields are its only fault
    instance: Any = None


class RemoteInstance(dict[str, Any]):
    """Stands for an instance in the worker process. As a mapping, it is the instance's `model_dump`."""

    def __init__(self, dump: dict[str, Any], held: Any, origins: list[str]) -> None:
        super().__init__(dump)
        self.held = held  # from `values_of`
        self.origins = origins  # from `origins_of`


class _DecimalsAsNumbers(GenerateJsonSchema):
    """Describes a `Decimal` as a number, where Pydantic allows text too. So `12.50` equals `12.5`."""

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "number"}


@loading.delegate_to_host
def load_and_describe(reference: CodeReference, folder: Path) -> dict[str, Any]:
    """Import a model as it is on disk, and `describe` it."""
    return describe(loading.load(reference, folder))


def describe(model: Any) -> dict[str, Any]:
    """Return the fields of a `config.models.UserModel` that come from the class itself.

    Raises `UsageError` unless it is a Pydantic 2 model that has a JSON Schema.
    """
    name = getattr(model, "__name__", type(model).__name__)
    if any(base.__module__.startswith("pydantic.v1") for base in getattr(model, "__mro__", ())):
        raise UsageError(f"{name} is a Pydantic 1 model. Import BaseModel from pydantic, not pydantic.v1.")
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise UsageError(f"{name} is not a Pydantic model. Name a subclass of pydantic.BaseModel.")
    try:
        schemas = [model.model_json_schema(), model.model_json_schema(schema_generator=_DecimalsAsNumbers)]
        schema, value_schema = json.loads(dumps(schemas))
    except Exception as error:
        reason = clip(describe_exception(error).partition("\n")[0], _SHOWN_LENGTH).rstrip(".")
        raise UsageError(f"{name} has no JSON Schema: {reason}. Give each field a JSON type.") from None
    return {
        "name": name,
        "docstring": model.__doc__ or "",
        "schema": schema,
        "value_schema": value_schema,
        "spellings": list(_spellings(model)),
        "origin": _origin(model),
        "runs_code": any(map(_calls_a_function, _nodes(model.__pydantic_core_schema__))),
        "validator": functools.partial(validate, model),
    }


def validate(model: type[BaseModel], text: str, keep_instance: bool) -> Validation:
    """Validate JSON text with a model, as the vendors' SDKs do. Whatever a validator raises is a fault."""
    try:
        instance = model.model_validate_json(text)
        return Validation(values_of(instance), instance=instance if keep_instance else None)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_context=False, include_input=False)
        first = next((fault for fault in faults if fault["type"] != "missing"), faults[0])
        message = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        return Validation(fault=redact(message), is_incomplete=first["type"] == "missing")
    except BaseException as error:  # A validator may call `sys.exit`, which raises no Exception.
        if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
            raise
        return Validation(fault=describe_exception(error))


def values_of(instance: BaseModel | RemoteInstance) -> Any:
    """Return the values that an instance holds, as JSON with the keys of the model's schema.

    `model_dump` would not do, because serializers, `exclude` and `serialization_alias` change what it gives.
    Raises `ValueError` for a value that has no JSON form.
    """
    return instance.held if isinstance(instance, RemoteInstance) else json.loads(dumps(_plain(instance)))


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _plain(value.root) if isinstance(value, RootModel) else _fields_of(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=dumps)
    if isinstance(value, Decimal):
        is_whole = float(value).is_integer() and value == value.to_integral_value()
        return int(value) if is_whole else float(value)
    return to_jsonable_python(value)


def _fields_of(instance: BaseModel) -> dict[str, Any]:
    """Return an instance's attributes as JSON, each under the key that the model's JSON Schema gives it."""
    model = type(instance)
    uses_aliases = model.model_config.get("validate_by_alias", True)
    fields: dict[str, Any] = _plain(instance.model_extra or {})
    for name, value in vars(instance).items():
        if name in model.model_fields:
            alias = model.model_fields[name].validation_alias if uses_aliases else None
            paths = alias.convert_to_aliases() if isinstance(alias, AliasChoices | AliasPath) else alias
            key = next(_keys_in(paths), name)
            try:
                fields[key] = _plain(value)
            except (TypeError, ValueError):  # Only the field's own serializer can write a custom type.
                fields[key] = instance.model_dump(mode="json", include={name}, by_alias=False).get(name)
    return fields


def _keys_in(alias: Any) -> Iterator[str]:
    """Yield the plain keys in an alias of the core schema, which is one key or a list of paths."""
    for path in alias if isinstance(alias, list) else [[alias]]:
        if isinstance(path, list) and len(path) == 1 and isinstance(path[0], str):
            yield path[0]


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield every mapping in a core schema, which is Pydantic's own description of how to validate."""
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from _nodes(item)


def _calls_a_function(node: dict[str, Any]) -> bool:
    """Whether a node of a core schema has a validator, a default factory, or code for a new instance."""
    is_validator = str(node.get("type")).startswith("function-")
    return is_validator or any(map(node.get, ("default_factory", "post_init", "custom_init")))


def _spellings(model: type[BaseModel]) -> Iterator[list[str]]:
    """Yield the Python name and the aliases of each field that has any, in nested models too."""
    for node in _nodes(model.__pydantic_core_schema__):
        for key, field in _named_fields(node.get("fields")):
            aliases = [*_keys_in(field.get("validation_alias")), *_keys_in(field.get("serialization_alias"))]
            if aliases:
                yield list(dict.fromkeys([key, *aliases]))


def _named_fields(fields: Any) -> list[tuple[str, dict[str, Any]]]:
    """Return each field of a core schema with its name. A dataclass lists them, and a model maps them."""
    pairs = (
        fields.items() if isinstance(fields, dict) else enumerate(fields if isinstance(fields, list) else ())
    )
    return [
        (str(field.get("name", key)), field)
        for key, field in pairs
        if isinstance(field, dict) and field.get("type") in _FIELD_TYPES
    ]


def origins_of(value: Any) -> list[str]:
    """Return where the class of a model's instance and its bases are defined, or [] for any other value."""
    if isinstance(value, RemoteInstance):
        return value.origins
    return list(map(_origin, type(value).__mro__)) if isinstance(value, BaseModel) else []


def _origin(model: type) -> str:
    """Identify a class by its file and name, which stay the same if that file is imported twice."""
    module = sys.modules.get(model.__module__)
    file = getattr(module, "__file__", None)
    is_unique = file and "<locals>" not in model.__qualname__
    return f"{file}:{model.__qualname__}" if is_unique else str(id(model))
