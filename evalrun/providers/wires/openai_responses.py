"""OpenAI's Responses API, which `api: responses` chooses."""

from collections.abc import Iterator
from typing import Any

from evalrun.calls.faults import REFUSAL_CODES
from evalrun.core.errors import Unusable
from evalrun.providers.wires.openai_batch import ResponsesBatches
from evalrun.providers.wires.openai_common import OpenAIBase
from evalrun.providers.wires.openai_files import data_url, pdf_keys
from evalrun.providers.wires.wire import (
    Reply,
    call_of,
    cut_off,
    declined,
    name_in,
    no_answer,
    of_type,
    text_of,
)
from evalrun.records import Json
from evalrun.records.attachments import File
from evalrun.records.messages import Message, split_opening

# The reasons for an incomplete response that are the model's. With any other it is no answer.
_MODELS_ENDINGS = (
    "max_output_tokens",
    "content_filter",
    "reasoning_deadline_exceeded",
    "max_messages",
    "steered",
)


class ResponsesWire(OpenAIBase):
    path = "/responses"
    batches = ResponsesBatches
    fixed_params = ("input", "model", "store")
    turns_key = "input"
    text_type = "input_text"
    cap_keys = ("max_output_tokens",)
    usage_keys = ("input_tokens", "output_tokens")

    @property
    def sends_schema(self) -> bool:
        return "format" in (self.with_params(self._answer_keys()).get("text") or {})

    def request(self, messages: list[Message]) -> Json:
        # Unless it is told not to, OpenAI keeps each row for 30 days or more.
        body: Json = {"model": self.options.model, "store": False, **self._answer_keys(), **self.own_cap()}
        if self.answer.logprobs:
            body["include"] = ["message.output_text.logprobs"]
        messages, cache_keys = self.for_the_cache(messages)
        opening, rest = split_opening(messages)
        items = [item for message in rest for item in self._items(message)]
        # The system prompt is a turn, since `instructions` would take no cache mark.
        return {**body, **cache_keys, "input": [*self.as_one_turn(opening), *items]}

    def _answer_keys(self) -> Json:
        if self.answer.kind == "schema":
            return {"text": {"format": {"type": "json_schema", **self.named_schema}}}
        if not self.functions:
            return {}
        return {
            "tools": [{"type": "function", **function} for function in self.functions],
            **self.tool_choice,
        }

    def _items(self, message: Message) -> Iterator[Json]:
        if message.role == "tool":
            yield {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
        elif message.role != "assistant":
            yield {"role": message.role, "content": self.content(message)}
        elif message.text or not message.calls:
            # OpenAI can do without the type, but llama.cpp cannot.
            yield {"type": "message", "role": "assistant", "content": message.text}
        for call in message.calls:
            yield {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": call.arguments,
            }

    def file_part(self, file: File) -> Json:
        if file.is_pdf:
            return {"type": "input_file", **pdf_keys(file)}
        return {
            "type": "input_image",
            "image_url": data_url(file),
            "detail": self.options.image_detail or "auto",
        }

    def read(self, body: Json) -> Reply | None:
        model = name_in(body, "model")
        code = name_in(body.get("error"), "code")
        if code and REFUSAL_CODES.search(code):
            return Reply("", self.usage(body), declined(code), model=model)
        output = body.get("output")
        status = body.get("status")
        has_ended = status in ("completed", None) or (
            status == "incomplete" and _why(body) in _MODELS_ENDINGS
        )
        if body.get("error") or not has_ended or not isinstance(output, list):
            return None
        parts = _parts_of_the_answer(output)
        tokens = [token for part in of_type(parts, "output_text") for token in _listed(part.get("logprobs"))]
        calls = tuple(
            call_of(one.get("name"), one.get("arguments")) for one in of_type(output, "function_call")
        )
        text = text_of(parts, "output_text")
        fault = _fault(body, parts)
        known_ending = status is not None or bool(text.strip() or calls or fault)
        return Reply(text, self.usage(body), fault, tokens or None, model, calls, known_ending)


def _why(incomplete: Json) -> str | None:
    return name_in(incomplete.get("incomplete_details"), "reason")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _parts_of_the_answer(output: list[Any]) -> list[Any]:
    """A model may comment on its work before it answers."""
    messages = [item for item in of_type(output, "message") if item.get("phase") != "commentary"]
    return [part for message in messages for part in _listed(message.get("content"))]


def _fault(body: Json, parts: list[Any]) -> Unusable | None:
    for part in of_type(parts, "refusal"):
        return declined(part.get("refusal"))
    if body.get("status") != "incomplete":
        return None
    reason = _why(body)
    if reason == "max_output_tokens":
        return cut_off()
    return declined(reason) if reason == "content_filter" else no_answer(reason)
