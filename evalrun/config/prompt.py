"""The prompt template, which sees the input columns and nothing else."""

import re
from collections.abc import Callable
from typing import Any

from evalrun.core.errors import UsageError, listing, nearest
from evalrun.core.jsontext import as_text
from evalrun.records import Json

Render = Callable[[Json], str]


def variable(column: str) -> str:
    """A column's name in a template: `Review text` is `{{ Review_text }}`."""
    return re.sub(r"\W|^(?=\d)", "_", column)


def compile_prompt(template: str | None, columns: list[str]) -> Render:
    names = {variable(column): column for column in columns}
    example = " ".join(f"{{{{ {name} }}}}" for name in names)
    if template is None:
        if len(columns) > 1:
            raise UsageError(f'with several input columns, add a prompt such as "{example}".')
        return lambda row: as_text(row[columns[0]])

    from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def shown(value: Any) -> str:
        return str(value) if isinstance(value, Undefined) else as_text(value)

    environment = ImmutableSandboxedEnvironment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=shown,
        comment_start_string="\0{#",  # no comments: `{#id}` in a prompt is text to send
    )
    try:
        used = meta.find_undeclared_variables(environment.parse(template))
        compiled = environment.from_string(template)
    except TemplateSyntaxError as error:
        raise UsageError(
            f"line {error.lineno} of the prompt: {error.message}. Write a column as {example}, "
            "and put literal '{{' or '{%' inside {% raw %}...{% endraw %}."
        ) from None
    problems = [
        f"{{{{ {name} }}}} is not an input column. "
        + (f"Did you mean '{match}'? " if (match := nearest(name, names)) else "")
        + f"The input columns are: {listing(names)}."
        for name in sorted(used - set(names))
    ]
    if problems or not used:
        raise UsageError(*problems or [f"the prompt shows the model no input. Add {example}."])

    def render(row: Json) -> str:
        try:
            return compiled.render({name: row[column] for name, column in names.items()})
        except Exception as error:
            raise UsageError(
                f"the prompt cannot be filled in ({type(error).__name__}). Check what it reads."
            ) from None

    return render
