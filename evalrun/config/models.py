"""Pydantic models that a config gives in place of a JSON Schema, as in `schema: models.py:Ticket`."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalrun.core.errors import ExampleError, UsageError, suggest
from evalrun.core.jsontext import digest, dumps
from evalrun.core.schemas import Schema, Shape, described_fields
from evalrun.core.threads import run_in_thread
from evalrun.core.user_code import guest, hashing, loading, state
from evalrun.core.user_code.loading import CodeReference

if TYPE_CHECKING:
    from evalrun.core.user_code.model_classes import Validation

# The keys of the long form, `{class: models.py:Ticket, descriptions: {field: text}}`.
CLASS = "class"
DESCRIPTIONS = "descriptions"
_REFERENCE = re.compile(r".+\.py(:[\w.]*)?|[\w.]+:\w+")


def class_reference(written: Any) -> CodeReference | None:
    """Return the class that a schema setting names, or None if it gives a JSON Schema or its path."""
    if is_long_form(written):
        written = written[CLASS]
    elif isinstance(written, str) and not _REFERENCE.fullmatch(written):
        return None
    return written if isinstance(written, str) or callable(written) else None


def is_long_form(written: Any) -> bool:
    """Whether a schema setting is a mapping with a class, and perhaps descriptions for its fields."""
    return isinstance(written, dict) and CLASS in written and written.keys() <= {CLASS, DESCRIPTIONS}


@dataclass(frozen=True)
class UserModel:
    """One of the user's Pydantic models. The class itself may be loaded in another process."""

    written: CodeReference  # as in the config
    # The same class as it is imported, and the folder that this starts from.
    reference: CodeReference
    folder: Path
    keeps_instances: bool  # True under `evalrun.load`. A run has no use for them.
    timeout: float  # seconds for one validation

    name: str
    docstring: str
    schema: Schema
    value_schema: Schema  # describes an instance's values. It differs in that a `Decimal` is only a number.
    spellings: list[list[str]]  # the Python name and the aliases of each field that has any
    origin: str  # where the class is defined
    runs_code: bool  # whether validating calls Python functions, which could block or hang
    validator: Callable[[str, bool], Sequence[Any]]
    descriptions: dict[str, str] = field(default_factory=dict)  # the config's, which `schema` includes

    def validate(self, value: Any) -> "Validation":
        """Run the model's validators on a JSON value.

        Raises `ExampleError` if they time out, or if their process has ended.
        """
        from evalrun.core.user_code.model_classes import Validation

        try:
            work = partial(self.validator, json.dumps(value, default=str), self.keeps_instances)
            return Validation(*(run_in_thread(work).result(self.timeout) if self.runs_code else work()))
        except TimeoutError:
            message = f"{self.name}'s validators did not finish within run.timeout, {self.timeout:g} s"
            raise ExampleError("timeout", message) from None
        except Exception as error:
            raise ExampleError("exception", loading.describe_exception(error)) from None

    def fault_in(self, value: Any) -> str | None:
        """Return why the model refuses a JSON value, or None. Raises `UsageError` if it cannot tell."""
        try:
            return self.validate(value).fault
        except ExampleError as error:
            raise UsageError(error.message) from None

    def values_held_by(self, value: Any) -> Any:
        """Return the values in an instance of this model as JSON, or None if `value` is not such an instance.

        Raises `ValueError` if one has no JSON form.
        """
        from evalrun.core.user_code.model_classes import origins_of, values_of

        return values_of(value) if self.origin in origins_of(value) else None

    def with_descriptions(self, descriptions: Mapping[str, str]) -> "UserModel":
        """Return the model with these descriptions in its schema, each under its field's dotted path."""
        schema = json.loads(json.dumps(self.schema))
        nodes = dict(described_fields(schema))
        for path, text in descriptions.items():
            if path not in nodes:
                raise UsageError(f"{self.name} has no field '{path}' to describe. {suggest(path, nodes)}")
            nodes[path]["description"] = text
        return replace(self, schema=schema, descriptions=dict(descriptions))

    def identity(self) -> dict[str, str]:
        """Return the class's name and a digest of its code, as a run records them."""
        if isinstance(self.written, str):
            return hashing.describe(self.reference, self.folder) | {"name": self.written}
        # A class that is passed in may have no file, or an outdated one, so it is hashed as it is in memory.
        return {"name": self.name, "source": digest(state.state_digest(self.written) or self.origin)}

    def modules(self) -> dict[str, str]:
        """Return a digest of each of the user's modules that the class depends on, by name."""
        return hashing.imported_modules(self.reference, self.folder)

    def files(self) -> list[Path]:
        """Return the class's file, and those of the user's modules that it imports."""
        own = loading.source_file(self.reference, self.folder)
        return [own, *loading.imported_files(self.reference, self.folder)] if own else []


class TypedOutput(dict[str, Any]):
    """A prediction's output, together with the form in which an application gets it: the model's instance."""

    def __init__(self, output: Mapping[str, Any], typed: Any) -> None:
        super().__init__(output)
        self.typed = typed


def with_schema_names(value: Any, shape: Shape | None, *, drop_others: bool = False) -> Any:
    """Return a JSON value with each field under the schema's name for it, and not its name in Python.

    `drop_others` removes the keys that an object's schema does not list, such as a field that it hides.
    """
    if shape is None or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [
            with_schema_names(item, shape.item_at(index), drop_others=drop_others)
            for index, item in enumerate(value)
        ]
    renamed = {}
    for key, item in value.items():
        name = key if shape.name_for(key) in value else shape.name_for(key)
        child = shape.child(name)
        if child or not (drop_others and shape.names):
            renamed[name] = with_schema_names(item, child, drop_others=drop_others)
    return renamed


def unlisted_value_in(value: Any, shape: Shape | None) -> str | None:
    """Describe a part of a JSON value that is not among the options which the schema lists for it, if any."""
    if shape is None or value is None:
        return None
    # In a union such as `Literal["none"] | int`, the options are not all that the field allows.
    open_parts = (part for part in shape.parts if part.keys().isdisjoint({"enum", "const"}))
    if shape.enum and all(part.get("type") in (None, "null") for part in open_parts):
        return None if value in shape.enum else f"{dumps(value)} is not one of the field's options"
    if isinstance(value, dict):
        children = [(item, shape.child(name)) for name, item in value.items()]
    else:
        items = enumerate(value) if isinstance(value, list) else ()
        children = [(item, shape.item_at(index)) for index, item in items]
    return next(filter(None, (unlisted_value_in(*child) for child in children)), None)


def load_model(written: Any, folder: Path, timeout: float) -> UserModel | None:
    """Import the Pydantic model that a schema setting names. Returns None if it gives a JSON Schema.

    Raises `UsageError` if the import fails, or what it gives is not a model with a JSON Schema.
    """
    named = class_reference(written)
    if named is None:
        return None
    if isinstance(named, str) and named.rstrip(":").endswith(".py"):
        raise UsageError(f"name the model in that file, as in {named.rstrip(':')}:Ticket.")
    from evalrun.core.user_code import import_names, model_classes

    reference, root = import_names.within_package(named, folder)
    model = UserModel(
        named, reference, root, guest.is_guest(), timeout, **model_classes.load_and_describe(reference, root)
    )
    if guest.is_guest():
        import_names.share_with_the_application(reference, root)
    return model.with_descriptions(written.get(DESCRIPTIONS, {})) if is_long_form(written) else model
