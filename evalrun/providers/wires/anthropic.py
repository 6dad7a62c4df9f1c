"""The wire for Anthropic's Messages API, with its limits on images and PDFs."""

import math
import re
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any, ClassVar

from evalrun.calls.request import RateLimitLoad, file_placeholder
from evalrun.config.tools import Tool
from evalrun.core.errors import ExampleError, UsageError
from evalrun.core.schemas import Schema
from evalrun.providers.wires import sdk_schema, vendor_schema
from evalrun.providers.wires.anthropic_batch import AnthropicBatches
from evalrun.providers.wires.model_options import ModelOptions
from evalrun.providers.wires.turns import TurnsWire
from evalrun.providers.wires.wire import (
    AnswerFormat,
    Reply,
    join_text,
    make_tool_call,
    no_answer_error,
    parts_of_type,
    read_name,
    token_count,
    truncated_error,
)
from evalrun.records import Json, Usage
from evalrun.records.attachments import AttachedFile
from evalrun.records.messages import Message, ToolCall, split_leading_system

_SAMPLING_PARAMS = ("temperature", "top_k", "top_p")
_MODELS_WITH_LATE_SYSTEM_TURNS = ("opus-4-8", "opus-5", "fable-5")
# A reply with any other stop reason is not treated as an answer, even if it looks complete, because a new
# stop reason may signal a new kind of failure.
_KNOWN_STOP_REASONS = (
    "end_turn",
    "stop_sequence",
    "tool_use",
    "pause_turn",
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
    "schema_enforcement_failed",
    None,
)

MAX_IMAGE_BYTES = 10_000_000  # in base64
MAX_REQUEST_BYTES = 32_000_000
MAX_IMAGES = 600
MAX_PAGES = 600
MAX_SIDE = 8000  # pixels
MANY_IMAGES = 20  # a request with more images than this has a lower limit on their size
MAX_SIDE_WITH_MANY_IMAGES = 2000

PATCH = 28  # one token covers a square of this many pixels a side
RESIZED_SIDE = 2576  # pixels. Models before 4.7 shrink further, so for them the estimate is high.
MAX_IMAGE_TOKENS = 4784
PAGE_TOKENS = 2250 + 1568  # for a PDF page's text, and for its image


class AnthropicWire(TurnsWire):
    """The request and reply format of Anthropic's Messages API."""

    name = "anthropic"
    address = "https://api.anthropic.com"
    path = "/v1/messages"
    path_in_key = False
    base_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2026-10-21"}
    batches = AnthropicBatches
    vendor_shows_schema = True
    cache_breakpoint_bytes = b'"cache_control"'
    cache_breakpoint: ClassVar[Json] = {"cache_control": {"type": "ephemeral"}}
    breakpoint_roles = ("system", "developer", "user", "assistant", "tool")
    cache_read_rate = 0.1
    cache_write_rate = 1.25
    starter_model = "claude-haiku-5-5"
    model_family = "claude"

    def __init__(self, options: ModelOptions, answer: AnswerFormat) -> None:
        super().__init__(options, answer)
        self._schema = self._output_schema() if answer.kind == "schema" else None
        strict = vendor_schema.for_anthropic_tools([tool.schema for tool in answer.tools])
        self._tools = [
            _tool(tool, strict[index] if strict else None) for index, tool in enumerate(answer.tools)
        ]

    def _output_schema(self) -> Schema | None:
        """Return the schema for structured output, or None if it is over Anthropic's size limits.

        A Pydantic model's is sent as the SDK does, unless Anthropic could not enforce it.
        """
        model = self.answer.model
        if model is None:
            return vendor_schema.for_anthropic(self.answer.schema)
        if self.is_vendor_server and vendor_schema.for_anthropic(self.answer.schema) is None:
            return None
        return sdk_schema.for_anthropic(model.schema)

    @property
    def sends_schema(self) -> bool:
        return self._schema is not None

    @property
    def max_tokens(self) -> int:
        return token_count(self.with_params({"max_tokens": self.options.max_tokens}), "max_tokens") or 0

    def service_tiers(self, priced: Collection[str]) -> Collection[str]:
        return [tier for tier in priced if tier == self.options.params.get("speed")]

    def rate_limit_load(self, prompt: int, cap: int, reply: int) -> RateLimitLoad:
        return {"requests": 1, "input-tokens": prompt, "output-tokens": reply}

    def check_params(self) -> None:
        super().check_params()
        own_version = "anthropic-version" in map(str.lower, self.options.headers)
        if not self.is_vendor_server or own_version:
            return  # another server, or an older version of the API, may accept the sampling parameters
        for name in _SAMPLING_PARAMS:
            if self.options.params.get(name) is not None:
                raise UsageError(f"Anthropic's API refuses '{name}' at any value. Remove it from params.")

    def estimate_file_tokens(self, file: AttachedFile) -> int:
        return _estimate_tokens(file)

    def check_messages(self, messages: list[Message]) -> None:
        files = [file for message in messages for file in message.files]
        if files:
            _check_files(files, len(self.encode(messages)))
        if any(call.parsed_arguments() is None for message in messages for call in message.calls):
            raise UsageError("Anthropic takes a call only if its arguments are a JSON object. Fix them.")
        _, rest = split_leading_system(messages)
        takes_late_system_turns = any(name in self.options.model for name in _MODELS_WITH_LATE_SYSTEM_TURNS)
        if not takes_late_system_turns and any(message.is_system for message in rest):
            raise UsageError(f"{self.options.model} takes a system turn only at the start. Move it there.")

    def build_body(self, messages: list[Message]) -> Json:
        caches = self.is_worth_caching(messages)
        if caches:
            messages = self.with_breakpoint(messages)
        opening, rest = split_leading_system(messages)
        body: Json = {"model": self.options.model, "max_tokens": self.options.max_tokens}
        if any(message.text.strip() for message in opening):
            body["system"] = self.content(*opening)
        if self._schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": self._schema}}
        if self._tools:
            body |= self._tool_keys(
                marked=caches and not any(message.is_cache_breakpoint for message in messages)
            )
        body["messages"] = list(self._turns(rest))
        return body

    def _tool_keys(self, *, marked: bool) -> Json:
        """Return the part of a request body that declares the tools which the model may call.

        With `marked`, the last tool is marked as the end of the prefix that Anthropic should cache.
        """
        *others, last = self._tools
        keys: Json = {"tools": [*others, last | self.cache_breakpoint if marked else last]}
        if self.answer.kind == "tool":
            # Several models refuse a forced choice, so the prompt asks for the call instead.
            keys["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        return keys

    def _turns(self, messages: list[Message]) -> Iterator[Json]:
        """Convert messages to Anthropic's turns.

        Consecutive tool results are grouped into one user turn. Empty messages are dropped, except for the
        last.
        """
        *earlier, last = messages
        kept = [
            turn for turn in earlier if turn.text.strip() or turn.files or turn.calls or turn.role == "tool"
        ]
        for are_results, group in groupby([*kept, last], key=lambda message: message.role == "tool"):
            if are_results:
                yield {"role": "user", "content": [self._result(message) for message in group]}
            else:
                yield from map(self._turn, group)

    def _turn(self, message: Message) -> Json:
        role = "system" if message.is_system else message.role
        if not message.calls:
            return {"role": role, "content": self.content(message)}
        uses = [
            {
                "type": "tool_use",
                "id": _valid_id(call.id),
                "name": call.name,
                "input": call.parsed_arguments(),
            }
            for call in message.calls
        ]
        return {"role": role, "content": [*self.parts(message), *uses]}

    def _result(self, message: Message) -> Json:
        result = {"type": "tool_result", "tool_use_id": _valid_id(message.call_id), "content": message.text}
        return result | self.cache_breakpoint if message.is_cache_breakpoint else result

    def file_part(self, file: AttachedFile) -> Json:
        source = {"type": "base64", "media_type": file.media_type, "data": file_placeholder(file)}
        return {"type": "document" if file.is_pdf else "image", "source": source}

    def parse_reply(self, body: Json) -> Reply | None:
        content = body.get("content")
        stop = body.get("stop_reason")
        if body.get("error") or not isinstance(content, list) or stop not in _KNOWN_STOP_REASONS:
            return None
        text = join_text(content)
        calls = tuple(
            make_tool_call(use.get("name"), use.get("input")) for use in parts_of_type(content, "tool_use")
        )
        return Reply(
            text,
            self.usage(body),
            _fault(body, calls),
            model=read_name(body, "model"),
            calls=calls,
            has_known_stop_reason=stop is not None or bool(text.strip() or calls),
        )

    def usage(self, body: Json) -> Usage | None:
        return _usage(body.get("usage"))


def _tool(tool: Tool, strict: Schema | None) -> Json:
    """Declare a tool, in strict mode if its schema could be adapted (`strict` is the adapted schema)."""
    declared: Json = {"name": tool.name}
    if tool.description:
        declared["description"] = tool.description
    if strict and tool.model:
        strict = sdk_schema.for_anthropic(tool.model.schema)
    declared["input_schema"] = strict or tool.schema
    if strict:
        declared["strict"] = True
    return declared


def _valid_id(name: str) -> str:
    """Replace the characters that Anthropic refuses in a tool call's id, such as another vendor's dots."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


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
        tier=read_name(used, "speed"),
    )


def _fault(body: Json, calls: tuple[ToolCall, ...]) -> ExampleError | None:
    """Return the error that the reply's stop reason implies, or None if the model finished normally."""
    stop = body.get("stop_reason")
    if stop in ("end_turn", "stop_sequence", None) or (stop == "tool_use" and calls):
        return None
    if stop in ("max_tokens", "model_context_window_exceeded"):
        return truncated_error()
    if stop != "refusal":
        return no_answer_error(stop)
    details = body.get("stop_details")
    category = details.get("category") if isinstance(details, dict) else None
    message = f"the model declined to answer ({category or 'no reason given'})."
    if category == "reasoning_extraction":
        message += " Ask for a brief explanation, not step-by-step reasoning."
    return ExampleError("refusal", message)


def _check_files(files: list[AttachedFile], text_bytes: int) -> None:
    """Raise `UsageError` if the files exceed Anthropic's limits.

    `text_bytes` is the rest of the request's size.
    """
    images = [file for file in files if not file.is_pdf]
    pages = [file.pages for file in files if file.is_pdf]
    longest = MAX_SIDE if len(images) <= MANY_IMAGES else MAX_SIDE_WITH_MANY_IMAGES
    if None in pages:
        raise UsageError("Anthropic takes no encrypted PDF. Save it without a password.")
    if sum(filter(None, pages)) > MAX_PAGES or len(images) > MAX_IMAGES:
        raise UsageError(f"Anthropic takes {MAX_PAGES} pages and {MAX_IMAGES} images at most. Send fewer.")
    if any(image.size_in_base64 > MAX_IMAGE_BYTES for image in images):
        raise UsageError("an image is over Anthropic's limit of 7.5 MB (10 MB in base64). Make it smaller.")
    if any(max(image.width, image.height) > longest for image in images):
        raise UsageError(f"an image is over Anthropic's limit of {longest:,} pixels a side. Make it smaller.")
    if text_bytes + sum(file.size_in_base64 for file in files) > MAX_REQUEST_BYTES:
        raise UsageError(
            "the files are over Anthropic's limit of 24 MB (32 MB in base64). Make them smaller."
        )


def _estimate_tokens(file: AttachedFile) -> int:
    """Estimate a file's input tokens from its pages or pixels."""
    if file.is_pdf:
        return (file.pages or 0) * PAGE_TOKENS
    scale = min(1, RESIZED_SIDE / max(file.width, file.height))
    patches = math.ceil(file.width * scale / PATCH) * math.ceil(file.height * scale / PATCH)
    return min(patches, MAX_IMAGE_TOKENS)


WIRE = AnthropicWire
