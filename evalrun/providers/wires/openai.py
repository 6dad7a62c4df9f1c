"""OpenAI's Chat Completions API, which many other servers also speak."""

import re
from collections.abc import Collection
from typing import Any

from evalrun.calls.faults import SERVER_ENDINGS
from evalrun.calls.request import Load
from evalrun.core.errors import Unusable
from evalrun.providers import vendor_schema
from evalrun.providers.model_options import ModelOptions
from evalrun.providers.wires.openai_batch import OpenAIBatches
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

_CAP_KEYS = ("max_completion_tokens", "max_tokens")
_CACHE_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?:-|$)")
_CACHES_ONLY_MARKED_FROM = (5, 6)


class OpenAIWire(TurnsWire):
    name = "openai"
    address = "https://api.openai.com/v1"
    path = "/chat/completions"
    path_in_key = False
    base_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)
    gives_logprobs = True
    batches = OpenAIBatches
    vendor_shows_schema = True
    cache_mark = b'"prompt_cache_breakpoint"'
    cache_write_rate = 1.25
    starter_model = "gpt-6-luna"
    model_family = "gpt"

    def __init__(self, options: ModelOptions, answer: AnswerFormat) -> None:
        super().__init__(options, answer)
        strict = vendor_schema.for_openai(answer.schema)
        schema = {"name": "answer", "strict": strict is not None, "schema": strict or answer.schema}
        self._format = {"type": "json_schema", "json_schema": schema}

    @property
    def sends_schema(self) -> bool:
        return self.options.params.get("response_format", self._format) is not None

    @property
    def cap(self) -> int:
        body = self.with_params(self._own_cap())
        return max(token_count(body, key) or 0 for key in _CAP_KEYS) * (token_count(body, "n") or 1)

    def _own_cap(self) -> Json:
        if self.options.params.get("max_tokens") is not None:  # the older name, for a server that needs it
            return {}
        return {"max_completion_tokens": self.options.max_tokens}

    @property
    def may_lower_cap(self) -> bool:
        chosen = self.options.model_fields_set | self.options.params.keys()
        return chosen.isdisjoint((*_CAP_KEYS, "n"))

    def with_cap(self, body: bytes, cap: int) -> bytes:
        key = b'"max_completion_tokens": %d'
        before, _, after = body.rpartition(key % self.cap)
        return before + key % cap + after

    def service_tiers(self, priced: Collection[str]) -> Collection[str]:
        """Unless the request names one, the project's settings choose."""
        asked = self.options.params.get("service_tier") or "auto"
        return [tier for tier in priced if asked in ("auto", tier)]

    def load(self, prompt: int, cap: int, reply: int) -> Load:
        return {"requests": 1, "tokens": max(prompt, cap)}

    def request(self, messages: list[Message]) -> Json:
        *shared, own = messages
        body: Json = {"model": self.options.model, "response_format": self._format, **self._own_cap()}
        if self.answer.logprobs:
            body["logprobs"] = True
        marks = self._caches_only_what_is_marked() and self.is_worth_caching(shared)
        # With no mark this turns the cache off, where each long input would be written to it and never read.
        if marks or (self._caches_only_what_is_marked() and self.at_the_vendor):
            body["prompt_cache_options"] = {"mode": "explicit"}
        turns = _with_cache_mark(shared or [BARE_SYSTEM]) if marks else map(turn, shared)
        body["messages"] = [*turns, turn(own)]
        return body

    def _caches_only_what_is_marked(self) -> bool:
        version = _VERSION.match(self.options.model)
        if not version or self.options.params.get("prompt_cache_options", True) is None:
            return False
        return (int(version[1]), int(version[2] or 0)) >= _CACHES_ONLY_MARKED_FROM

    def read(self, body: Json) -> Reply | None:
        choice = _first_choice(body)
        finish = choice.get("finish_reason")
        message = choice.get("message")
        if message is None and _is_filtered(finish):  # Gemini then sends none
            message = {}
        if (
            body.get("error")
            or choice.get("error")
            or finish in SERVER_ENDINGS
            or not isinstance(message, dict)
        ):
            return None
        logprobs = choice.get("logprobs")
        tokens = logprobs.get("content") if isinstance(logprobs, dict) else None
        text = _text(message.get("content"))
        return Reply(text, self.usage(body), _fault(message, text, finish), tokens, name_in(body, "model"))

    def usage(self, body: Json) -> Usage | None:
        return _usage(body.get("usage"), name_in(body, "service_tier"))


def _with_cache_mark(shared: list[Message]) -> list[Json]:
    """On the last message that can take one, which an assistant's cannot."""
    last = max(index for index, message in enumerate(shared) if message.role != "assistant")
    turns = list(map(turn, shared))
    turns[last] = marked_turn(shared[last], _CACHE_MARK)
    return turns


def _first_choice(body: Json) -> Json:
    choices = body.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return choices[0]
    return {}


def _text(content: Any) -> str:
    if isinstance(content, list):
        return text_of(content)
    return content if isinstance(content, str) else ""


def _usage(used: Any, tier: str | None) -> Usage | None:
    prompt = token_count(used, "prompt_tokens")
    completion = token_count(used, "completion_tokens")
    if prompt is None or completion is None:
        return None
    details = used.get("prompt_tokens_details")
    cached = token_count(details, "cached_tokens") or 0
    written = token_count(details, "cache_write_tokens") or 0
    # A server that leaves thinking out of completion_tokens still counts it in the total.
    total = token_count(used, "total_tokens") or 0
    return Usage(
        max(0, prompt - cached - written), max(completion, total - prompt), cached, written, tier=tier
    )


def _is_filtered(finish: Any) -> bool:
    return str(finish).startswith("content_filter")


def _fault(message: Json, text: str, finish: Any) -> Unusable | None:
    refusal = message.get("refusal")
    if refusal or _is_filtered(finish):
        return Unusable("refusal", f"the model declined to answer: {refusal or finish}")
    if finish == "length":
        return cut_off()
    if finish in ("tool_calls", "function_call"):
        return no_answer(finish)
    thinking = next((key for key in ("reasoning_content", "reasoning") if message.get(key)), None)
    if thinking and not text.strip():
        return Unusable(
            "off_schema",
            f"the reply has text only in {thinking}, which is thinking and no answer. Turn thinking off in "
            "params, or mend the server's reasoning parser and add --retry-errors.",
        )
    return None


WIRE = OpenAIWire
