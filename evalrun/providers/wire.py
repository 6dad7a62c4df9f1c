"""What a wire format is: pure functions that build a request and read a reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalrun.config.settings import ModelSettings
from evalrun.core.errors import Unusable
from evalrun.core.schemas import Schema
from evalrun.records import Json, Usage


class Reply(NamedTuple):
    text: str
    usage: Usage | None
    fault: Unusable | None = None  # the model answered, but with nothing to use
    tokens: list[Json] | None = None  # with their logprobs


@dataclass(frozen=True)
class Wire:
    name: str
    address: str
    path: str
    base_variable: str
    key_variables: tuple[str, ...]
    headers: dict[str, str]
    # All of a request but its last message, from the system prompt, few-shot turns and schema.
    template: Callable[[ModelSettings, str | None, list[Json], Schema], Json]
    # None if the body is not an answer from the model, as when a 200 holds an error.
    read: Callable[[Json], Reply | None]


def merge(body: Json, params: Json) -> Json:
    """`params` over `body`, key by key, so that setting `output_config.effort` keeps the schema."""
    merged = dict(body)
    for key, value in params.items():
        if value is None:
            merged.pop(key, None)
        else:
            both = isinstance(value, dict) and isinstance(body.get(key), dict)
            merged[key] = merge(body[key], value) if both else value
    return merged


def tokens(block: Any, key: str) -> int | None:
    value = block.get(key) if isinstance(block, dict) else None
    return value if isinstance(value, int) and value >= 0 else None


def text_blocks(content: list[Any]) -> str:
    """The text of a reply's blocks, without those that hold thinking."""
    return "".join(
        str(block.get("text")) for block in content if isinstance(block, dict) and block.get("type") == "text"
    )


def cut_off() -> Unusable:
    return Unusable("truncated", "the reply was cut off. Raise max_tokens; thinking counts toward it.")
