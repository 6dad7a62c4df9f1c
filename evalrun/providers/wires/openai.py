"""OpenAI's Chat Completions API, which many other servers also speak."""

from typing import Any

from evalrun.core.errors import Unusable
from evalrun.providers import vendor_schema
from evalrun.providers.model_options import ModelOptions
from evalrun.providers.wires.openai_batch import OpenAIBatches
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


class OpenAIWire(TurnsWire):
    name = "openai"
    address = "https://api.openai.com/v1"
    path = "/chat/completions"
    path_in_key = False
    base_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)
    gives_logprobs = True
    batches = OpenAIBatches
    starter_model = "gpt-6-luna"
    model_family = "gpt"

    def __init__(self, options: ModelOptions, answer: AnswerFormat) -> None:
        super().__init__(options, answer)
        strict = vendor_schema.for_openai(answer.schema)
        schema = {"name": "answer", "strict": strict is not None, "schema": strict or answer.schema}
        self._format = {"type": "json_schema", "json_schema": schema}

    def request(self, messages: list[Message]) -> Json:
        body: Json = {"model": self.options.model, "response_format": self._format}
        if self.options.params.get("max_tokens") is None:  # the older name, for a server that needs it
            body["max_completion_tokens"] = self.options.max_tokens
        if self.answer.logprobs:
            body["logprobs"] = True
        body["messages"] = [turn(message) for message in messages]
        return body

    def read(self, body: Json) -> Reply | None:
        choice = _first_choice(body)
        message = choice.get("message")
        finish = choice.get("finish_reason")
        if body.get("error") or choice.get("error") or finish == "error" or not isinstance(message, dict):
            return None
        logprobs = choice.get("logprobs")
        tokens = logprobs.get("content") if isinstance(logprobs, dict) else None
        return Reply(
            _text(message.get("content")), _usage(body.get("usage")), _fault(message, finish), tokens
        )


def _first_choice(body: Json) -> Json:
    choices = body.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return choices[0]
    return {}


def _text(content: Any) -> str:
    if isinstance(content, list):
        return text_of(content)
    return content if isinstance(content, str) else ""


def _usage(used: Any) -> Usage | None:
    prompt = token_count(used, "prompt_tokens")
    completion = token_count(used, "completion_tokens")
    if prompt is None or completion is None:
        return None
    details = used.get("prompt_tokens_details")
    cached = token_count(details, "cached_tokens") or 0
    written = token_count(details, "cache_write_tokens") or 0
    # A server that leaves thinking out of completion_tokens still counts it in the total.
    total = token_count(used, "total_tokens") or 0
    return Usage(max(0, prompt - cached - written), max(completion, total - prompt), cached, written)


def _fault(message: Json, finish: Any) -> Unusable | None:
    refusal = message.get("refusal")
    if refusal or finish == "content_filter":
        return Unusable("refusal", f"the model declined to answer: {refusal or 'content filter'}")
    if finish == "length":
        return cut_off()
    if finish in ("tool_calls", "function_call"):
        return no_answer(finish)
    return None


WIRE = OpenAIWire
