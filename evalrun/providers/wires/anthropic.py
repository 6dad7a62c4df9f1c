"""Anthropic's Messages API."""

from collections.abc import Collection
from typing import Any, ClassVar

from evalrun.calls.request import Load
from evalrun.core.errors import Unusable, UsageError
from evalrun.providers import vendor_schema
from evalrun.providers.model_options import ModelOptions
from evalrun.providers.wires.anthropic_batch import AnthropicBatches
from evalrun.providers.wires.turns import BARE_SYSTEM, TurnsWire, marked_turn, turn
from evalrun.providers.wires.wire import (
    AnswerFormat,
    Message,
    Reply,
    cut_off,
    name_in,
    no_answer,
    text_of,
    token_count,
)
from evalrun.records import Json, Usage

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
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
    vendor_shows_schema = True
    cache_mark = b'"cache_control"'
    cache_read_rate = 0.1
    cache_write_rate = 1.25
    starter_model = "claude-haiku-5-5"
    model_family = "claude"

    def __init__(self, options: ModelOptions, answer: AnswerFormat) -> None:
        super().__init__(options, answer)
        self._schema = vendor_schema.for_anthropic(answer.schema)

    @property
    def sends_schema(self) -> bool:
        return self._schema is not None

    @property
    def cap(self) -> int:
        return token_count(self.with_params({"max_tokens": self.options.max_tokens}), "max_tokens") or 0

    def service_tiers(self, priced: Collection[str]) -> Collection[str]:
        return [tier for tier in priced if tier == self.options.params.get("speed")]

    def load(self, prompt: int, cap: int, reply: int) -> Load:
        return {"requests": 1, "input-tokens": prompt, "output-tokens": reply}

    def check_params(self) -> None:
        super().check_params()
        own_version = "anthropic-version" in map(str.lower, self.options.headers)
        if not self.at_the_vendor or own_version:
            return  # another server, or an older version of the API, may take them
        for name in _SAMPLING:
            if self.options.params.get(name) is not None:
                raise UsageError(f"Anthropic's API refuses '{name}' at any value. Remove it from params.")

    def request(self, messages: list[Message]) -> Json:
        *shared, own = messages
        turns = list(map(turn, shared))
        if self.is_worth_caching(shared):
            turns[-1:] = [marked_turn(shared[-1] if shared else BARE_SYSTEM, _CACHE_MARK)]
        body: Json = {"model": self.options.model, "max_tokens": self.options.max_tokens}
        if turns and turns[0]["role"] == "system":
            body["system"] = turns.pop(0)["content"]
        if self._schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": self._schema}}
        body["messages"] = [*turns, turn(own)]
        return body

    def read(self, body: Json) -> Reply | None:
        if body.get("error") or not isinstance(body.get("content"), list):
            return None
        usage = _usage(body.get("usage"))
        return Reply(text_of(body["content"]), usage, _fault(body), model=name_in(body, "model"))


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
        tier=name_in(used, "speed"),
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
