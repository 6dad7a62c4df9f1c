"""Sorts an API's failure by what to do about it: wait, give up on the example, or stop the run."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from evalrun.core.errors import Halt, Unusable, clip
from evalrun.core.secrets import redact

MAX_WAIT = 300  # seconds; a longer Retry-After means a quota, not a rate
_BILLING_CODES = re.compile(
    r"insufficient_quota|credit_balance|billing_(not|error|hard)|spend_limit|usage_limit_exceeded|PerDay"
)
_BILLING_WORDS = re.compile(r"credit balance|(spend|usage) limit", re.I)
_BAD_KEY = re.compile(
    r"api[ _-]key.{0,20}(not valid|invalid|expired)|(invalid|incorrect|valid)[ _-]api[ _-]key", re.I
)
_BAD_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|not a valid) model|\bmodel\b.{0,80}(not found|does not exist)", re.I
)
_STATUS_OF = {
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "overloaded_error": 529,
}


class Temporary(Unusable):
    """A failure that waiting may fix."""

    def __init__(self, kind: str, message: str, wait: float | None = None) -> None:
        super().__init__(kind, message)
        self.wait = wait


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * scale
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _error_in(text: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
        body = body[0] if isinstance(body, list) else body  # Gemini wraps it in an array
        error = body.get("error") or (body["choices"][0]["error"] if "choices" in body else body)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
    return error if isinstance(error, dict) else {"message": error}


def classify(status: int, text: str, headers: Mapping[str, str]) -> Halt | Unusable:
    error = _error_in(text)
    message = " ".join(redact(str(error.get("message") or text))[:2000].split())
    detail = f"HTTP {status}: {clip(message, 300) or 'no message'}"
    codes = " ".join(str(error.get(key)) for key in ("type", "code", "details"))
    if status == 200:  # the real status, if any, is in the body
        code = str(error.get("code"))
        known = _STATUS_OF.get(code) or _STATUS_OF.get(str(error.get("type")))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else known or 200
    wait = retry_after(headers)

    if "content_filter" in codes or (status == 403 and "flagged_input" in text):
        return Unusable("refusal", detail)
    if (
        _BILLING_CODES.search(codes)
        or (status == 402 and wait is None)
        or (status == 400 and _BILLING_WORDS.search(message))
    ):
        return Halt("billing", "out of credit or quota. Check the account's billing.", detail)
    # A firewall's page, unlike the API's own refusal, may be about this one input. No wait shrinks a request.
    if (status == 403 and not error) or (status == 429 and "request too large" in message.lower()):
        return Unusable("http", detail)
    if status in (401, 403, 407) or (status in (200, 400) and _BAD_KEY.search(f"{codes} {message}")):
        return Halt("auth", "the API key was refused. Check it and its permissions.", detail)
    if status == 404 or (status in (200, 400) and _BAD_MODEL.search(f"{codes} {message}")):
        return Halt("not_found", "unknown model or address. Check model and base_url.", detail)
    if 300 <= status < 400:  # never followed, since the key would go along
        return Halt("redirect", "the server redirects. Set base_url to its final address.", f"HTTP {status}")
    told = headers.get("x-should-retry")
    kind = "rate_limit" if status in (402, 429) else "http"
    if told == "false" or not (
        told == "true" or status in (402, 408, 409, 429) or (status >= 500 and status != 501)
    ):
        return Unusable(kind, detail)
    if wait is not None and wait > MAX_WAIT:
        return Halt("quota", f"the server asks for a wait of {wait:,.0f} s. Run again later.", detail)
    return Temporary(kind, detail, wait)
