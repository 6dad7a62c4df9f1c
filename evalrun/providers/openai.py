"""OpenAI's Chat Completions API, which many other servers also speak."""

from evalrun.config.settings import ModelSettings
from evalrun.core.errors import Unusable
from evalrun.core.schemas import Schema
from evalrun.providers import vendor_schema
from evalrun.providers.wire import Reply, Wire, cut_off, text_blocks, tokens
from evalrun.records import Json, Usage


def template(settings: ModelSettings, system: str | None, turns: list[Json], schema: Schema) -> Json:
    strict = vendor_schema.for_openai(schema)
    answer = {"name": "answer", "strict": strict is not None, "schema": strict or schema}
    body: Json = {
        "model": settings.model,
        "messages": [{"role": "system", "content": system}, *turns] if system else turns,
        "response_format": {"type": "json_schema", "json_schema": answer},
    }
    if settings.params.get("max_tokens") is None:  # the older name, for a server that needs it
        body["max_completion_tokens"] = settings.max_tokens
    return body


def _usage(used: object) -> Usage | None:
    prompt, output = tokens(used, "prompt_tokens"), tokens(used, "completion_tokens")
    if prompt is None or output is None or not isinstance(used, dict):
        return None
    details = used.get("prompt_tokens_details")
    cached, written = tokens(details, "cached_tokens") or 0, tokens(details, "cache_write_tokens") or 0
    # A server that leaves thinking out of completion_tokens still counts it in the total.
    output = max(output, (tokens(used, "total_tokens") or 0) - prompt)
    return Usage(max(0, prompt - cached - written), output, cached, written)


def read(body: Json) -> Reply | None:
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    message, finish = choice.get("message"), choice.get("finish_reason")
    if body.get("error") or choice.get("error") or finish == "error" or not isinstance(message, dict):
        return None
    fault = None
    if message.get("refusal") or finish == "content_filter":
        fault = Unusable(
            "refusal", f"the model declined to answer: {message.get('refusal') or 'content filter'}"
        )
    elif finish == "length":
        fault = cut_off()
    elif finish in ("tool_calls", "function_call"):
        fault = Unusable("off_schema", f"the reply ended with {finish}, so it is no answer")
    content, logprobs = message.get("content"), choice.get("logprobs")
    text = text_blocks(content) if isinstance(content, list) else content if isinstance(content, str) else ""
    return Reply(
        text,
        _usage(body.get("usage")),
        fault,
        logprobs.get("content") if isinstance(logprobs, dict) else None,
    )


WIRE = Wire(
    name="openai",
    address="https://api.openai.com/v1",
    path="/chat/completions",
    base_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    headers={},
    template=template,
    read=read,
)
