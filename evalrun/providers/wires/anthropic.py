"""Anthropic's Messages API."""

from typing import Any, ClassVar

from evalrun.core.errors import Unusable, UsageError
from evalrun.core.jsontext import dumps
from evalrun.providers import vendor_schema
from evalrun.providers.model_options import ModelOptions
from evalrun.providers.wires.anthropic_batch import AnthropicBatches
from evalrun.providers.wires.turns import TurnsWire, turn
from evalrun.providers.wires.wire import (
    AnswerFormat,
    Message,
    Reply,
    cut_off,
    no_answer,
    text_of,
    token_count,
)
from evalrun.records import Json, Usage

CACHEABLE = 2048  # characters: about the 512 tokens below which nothing is cached
_SAMPLING = ("temperature", "top_k", "top_p")


class AnthropicWire(TurnsWire):
    name = "anthropic"
    address = "https://api.anthropic.com"
    path = "/v1/messages"
    path_in_key = False
    base_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2026-10-21"}
    batches = AnthropicBatches
    cache_read_rate = 0.1
    cache_write_rate = 1.25
    starter_model = "claude-haiku-5-5"
    model_family = "claude"

    def __init__(self, options: ModelOptions, answer: AnswerFormat) -> None:
        super().__init__(options, answer)
        self._format = {"type": "json_schema", "schema": vendor_schema.for_anthropic(answer.schema)}

    def check_params(self, server: str) -> None:
        super().check_params(server)
        own_version = "anthropic-version" in map(str.lower, self.options.headers)
        if server != self.address or own_version:
            return  # another server, or an older version of the API, may take them
        for name in _SAMPLING:
            if self.options.params.get(name) is not None:
                raise UsageError(f"Anthropic's API refuses '{name}' at any value. Remove it from params.")

    def request(self, messages: list[Message]) -> Json:
        *shared, own = messages
        system, turns = _shared_parts(shared)
        body: Json = {"model": self.options.model, "max_tokens": self.options.max_tokens}
        if system:
            body["system"] = system
        body["output_config"] = {"format": self._format}
        body["messages"] = [*turns, turn(own)]
        return body

    def read(self, body: Json) -> Reply | None:
        if body.get("error") or not isinstance(body.get("content"), list):
            return None
        return Reply(text_of(body["content"]), _usage(body.get("usage")), _fault(body))


def _shared_parts(shared: list[Message]) -> tuple[Any, list[Json]]:
    """The system prompt and the few-shot turns. If they are long, the last is marked for the prompt cache."""
    system = next((message.text for message in shared if message.role == "system"), None)
    turns = [turn(message) for message in shared if message.role != "system"]
    if len(dumps([system, turns])) < CACHEABLE:
        return system, turns
    marked = [{"type": "text", "text": shared[-1].text, "cache_control": {"type": "ephemeral"}}]
    if not turns:
        return marked, turns
    turns[-1]["content"] = marked
    return system, turns


def _usage(used: Any) -> Usage | None:
    fresh = token_count(used, "input_tokens")
    output = token_count(used, "output_tokens")
    if fresh is None or output is None:
        return None
    return Usage(
        fresh,
        output,
        cache_read=token_count(used, "cache_read_input_tokens") or 0,
        cache_write=token_count(used, "cache_creation_input_tokens") or 0,
    )


def _fault(body: Json) -> Unusable | None:
    stop = body.get("stop_reason")
    if stop in ("end_turn", "stop_sequence", None):
        return None
    if stop in ("max_tokens", "model_context_window_exceeded"):
        return cut_off()
    if stop != "refusal":
        return no_answer(stop)
    details = body.get("stop_details")
    category = details.get("category") if isinstance(details, dict) else None
    message = f"the model declined to answer ({category or 'no reason given'})."
    if category == "reasoning_extraction":
        message += " Ask for a brief explanation, not step-by-step reasoning."
    return Unusable("refusal", message)


WIRE = AnthropicWire
