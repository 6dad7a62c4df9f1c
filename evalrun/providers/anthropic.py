"""Anthropic's Messages API."""

from evalrun.config.settings import ModelSettings
from evalrun.core.errors import Unusable
from evalrun.core.jsontext import dumps
from evalrun.core.schemas import Schema
from evalrun.providers import vendor_schema
from evalrun.providers.wire import Reply, Wire, cut_off, text_blocks, tokens
from evalrun.records import Json, Usage

CACHEABLE = 2048  # characters: about the 512 tokens below which nothing is cached


def template(settings: ModelSettings, system: str | None, turns: list[Json], schema: Schema) -> Json:
    body: Json = {"model": settings.model, "max_tokens": settings.max_tokens, "messages": list(turns)}
    if system:
        body["system"] = system
    if len(dumps([system, turns])) >= CACHEABLE:
        # The mark goes on the last block that every request shares.
        shared = turns[-1]["content"] if turns else system
        marked = [{"type": "text", "text": shared, "cache_control": {"type": "ephemeral"}}]
        if turns:
            body["messages"][-1] = {**turns[-1], "content": marked}
        else:
            body["system"] = marked
    body["output_config"] = {"format": {"type": "json_schema", "schema": vendor_schema.for_anthropic(schema)}}
    return body


def read(body: Json) -> Reply | None:
    if body.get("error") or not isinstance(body.get("content"), list):
        return None
    used, usage = body.get("usage"), None
    fresh, output = tokens(used, "input_tokens"), tokens(used, "output_tokens")
    if fresh is not None and output is not None:
        cached = (tokens(used, f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
        usage = Usage(fresh, output, next(cached), next(cached))
    stop, fault = body.get("stop_reason"), None
    if stop in ("max_tokens", "model_context_window_exceeded"):
        fault = cut_off()
    elif stop == "refusal":
        details = body.get("stop_details")
        category = details.get("category") if isinstance(details, dict) else None
        hint = (
            " Ask for a brief explanation, not step-by-step reasoning."
            if category == "reasoning_extraction"
            else ""
        )
        fault = Unusable("refusal", f"the model declined to answer ({category or 'no reason given'}).{hint}")
    elif stop not in ("end_turn", "stop_sequence", None):
        fault = Unusable("off_schema", f"the reply ended with {stop}, so it is no answer")
    return Reply(text_blocks(body["content"]), usage, fault)


WIRE = Wire(
    name="anthropic",
    address="https://api.anthropic.com",
    path="/v1/messages",
    base_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    headers={"anthropic-version": "2026-10-21"},
    template=template,
    read=read,
)
