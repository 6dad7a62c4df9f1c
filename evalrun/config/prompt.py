"""The prompt template, which sees the input columns and nothing else."""

import json
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from evalrun.core.errors import UsageError, listing, nearest
from evalrun.core.jsontext import as_text
from evalrun.records import Json

if TYPE_CHECKING:
    # Jinja is slow to import, so that waits until a config has a template.
    from jinja2 import Environment, Template

Render = Callable[[Json], str]


def variable(column: str) -> str:
    """A column's name in a template: `data.text` is `{{ data_text }}`, and `2nd` is `{{ _2nd }}`."""
    return re.sub(r"\W|^(?=\d)", "_", column)


def compile_prompt(template: str | None, columns: list[str]) -> Render:
    """A function that turns a row's input into its prompt. With no template, that is the one input column."""
    column_of = {variable(column): column for column in columns}
    if len(column_of) < len(set(columns)):
        raise UsageError(f"two input columns would have the same name in it: {listing(columns)}. Rename one.")
    if template is None:
        if len(columns) > 1:
            raise UsageError(f'with several input columns, add a prompt such as "{_tags(column_of)}".')
        return lambda row: as_text(row[columns[0]])

    compiled = _compile(template, variables=list(column_of))

    def render(row: Json) -> str:
        try:
            return compiled.render({name: row[column] for name, column in column_of.items()})
        except Exception as error:
            raise UsageError(
                f"the prompt cannot be filled in ({type(error).__name__}). Check what it reads."
            ) from None

    return render


def _compile(template: str, variables: list[str]) -> "Template":
    from jinja2 import TemplateSyntaxError, meta

    environment = _sandbox()
    try:
        used = meta.find_undeclared_variables(environment.parse(template))
        compiled = environment.from_string(template)
    except TemplateSyntaxError as error:
        raise UsageError(
            f"line {error.lineno} of the prompt: {error.message}. Write a column as {_tags(variables)}, "
            "and put literal '{{' or '{%' inside {% raw %}...{% endraw %}."
        ) from None
    _check_variables(used, variables)
    return compiled


def _sandbox() -> "Environment":
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def shown(value: Any) -> str:
        if isinstance(value, Undefined):
            return str(value)  # This is where a StrictUndefined raises its error.
        return as_text(value)

    environment = ImmutableSandboxedEnvironment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=shown,
        # `{#id}` in a prompt is text to send, so a comment starts with something that nobody types.
        comment_start_string="\0{#",
    )
    environment.filters["tojson"] = _to_json
    return environment


def _to_json(value: Any, indent: int | None = None) -> str:
    """Jinja's own is for HTML, and would show the model escapes in place of `<`, `'` and Chinese."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True, indent=indent)


def _check_variables(used: set[str], variables: list[str]) -> None:
    """A template must read at least one input column, and nothing else."""
    if not used:
        raise UsageError(f"the prompt shows the model no input. Add {_tags(variables)}.")
    unknown = sorted(used - set(variables))
    if unknown:
        raise UsageError(*[_explain_unknown(name, variables) for name in unknown])


def _explain_unknown(name: str, variables: list[str]) -> str:
    beneath = (other for other in variables if other.startswith(f"{name}_"))  # as for `{{ data.text }}`
    meant = next(beneath, None) or nearest(name, variables)
    hint = f"Did you mean '{meant}'? " if meant else ""
    return f"{_tags([name])} is not an input column. {hint}The input columns are: {listing(variables)}."


def _tags(variables: Collection[str]) -> str:
    """The variables as a template writes them: `{{ title }} {{ body }}`."""
    return " ".join("{{ " + name + " }}" for name in variables)
