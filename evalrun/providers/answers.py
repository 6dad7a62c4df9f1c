"""Finds the answer in a reply's text, and the label's probability in its tokens."""

import math
import re
from typing import Any

from evalrun.core import jsontext
from evalrun.core.errors import Unusable, clip
from evalrun.records import Json

_TAGS = "think|thinking|thought|reasoning"
_THOUGHT_START = re.compile(rf"<(?:{_TAGS})>|\[THINK\]", re.I)
_THOUGHT_END = re.compile(rf"</(?:{_TAGS})>|\[/THINK\]", re.I)
_FENCE = re.compile(r"```[\w-]*(.*)```", re.S)


def parse(text: str) -> Any:
    """The reply's JSON: bare or in one Markdown fence, after any thinking."""
    rest = text.strip()
    while True:
        # Tried whole first, so that a tag or a fence inside a JSON string is left alone.
        whole = _FENCE.fullmatch(rest)
        try:
            return jsontext.loads(whole[1] if whole else rest)
        except ValueError:
            # Some chat templates open the thinking themselves, so only its end shows.
            if not (end := _THOUGHT_END.search(rest)):
                break
            rest = rest[end.end() :].strip()
    if not _THOUGHT_START.search(rest) and (fenced := _FENCE.search(rest)):
        try:
            return jsontext.loads(fenced[1])
        except ValueError:
            pass
    raise Unusable(
        "off_schema", f"the reply is not JSON: {clip(rest, 200)}" if rest else "the reply holds no answer"
    )


def label_probability(tokens: list[Json] | None, field: str) -> float | None:
    """The joint probability of the tokens that spell the label's value."""
    try:
        # Bytes, since a token may end in the middle of a character.
        pieces = [
            bytes(token["bytes"]) if token.get("bytes") else token["token"].encode() for token in tokens or ()
        ]
        logprobs = [float(token["logprob"]) for token in tokens or ()]
    except (LookupError, TypeError, ValueError, AttributeError):
        return None
    text, depth, span = b"".join(pieces), 0, None
    thoughts = (
        list(re.finditer(_THOUGHT_END.pattern.encode(), text, re.I)) if text.lstrip()[:1] != b"{" else []
    )
    pair = rb'("(?:[^"\\]|\\.)*")(?:\s*:\s*(?:"((?:[^"\\]|\\.)*)"|([\w.+-]+)))?|[{}]'
    for found in re.compile(pair).finditer(text, thoughts[-1].end() if thoughts else 0):
        depth += {b"{": 1, b"}": -1}.get(found[0], 0)
        if depth == 1 and found[1] == jsontext.dumps(field).encode() and found.lastindex in (2, 3):
            span = found.span(found.lastindex)
    if span is None:
        return None
    total, start = 0.0, 0
    for piece, logprob in zip(pieces, logprobs, strict=True):
        total += logprob if start < span[1] and start + len(piece) > span[0] else 0
        start += len(piece)
    return math.exp(min(0.0, total))
