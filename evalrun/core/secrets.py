"""Secrets come from the environment, and stay out of everything that is stored or shown."""

import json
import os
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from evalrun.core.errors import UsageError

VARIABLE = re.compile(r"\$\{(\w+)\}")
CREDENTIAL = re.compile(r"key|token|secret|auth|passw|credential|cookie|signature|^sig$|^code$", re.I)
# Narrower, for what may be left out of a cache key: `x-portkey-config` chooses the model.
ONLY_CREDENTIAL = re.compile(
    r"(^|[-_])(api)?(key|token|secret|auth|authorization|password|cookie|signature|sig|code)($|[-_])", re.I
)
MASK = "[hidden]"

_private: set[str] = set()  # kept out of error messages
_credentials: set[str] = set()  # kept out of replies too


def remember(value: str, *, credential: bool) -> str:
    forms = {value, quote(value, safe=""), json.dumps(value)[1:-1], value.replace("/", "\\/")}
    if len(value) >= 4:
        _private.update(forms)
    # A placeholder key such as "ollama" could be part of a real answer, which masking would change.
    if credential and len(value) >= (16 if value.isalpha() else 8):
        _credentials.update(forms)
    return value


def variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise UsageError(f"the environment variable {name} is not set. Export it and run again.")
    return remember(value, credential=bool(CREDENTIAL.search(name)))


def expand(template: str) -> str:
    return VARIABLE.sub(lambda match: variable(match[1]), template)


def expand_public(template: str) -> str:
    """Expands only the variables that are not named like credentials."""
    return VARIABLE.sub(
        lambda match: match[0] if ONLY_CREDENTIAL.search(match[1]) else os.environ.get(match[1], ""), template
    )


def header_value(name: str, value: str) -> str:
    if not re.fullmatch(r"[ -~]+", value):
        raise UsageError(f"the header '{name}' must be one line of plain ASCII. Check its value or key.")
    for part in {value, value.split()[-1]}:  # "Bearer KEY" may be echoed without its first word
        remember(part, credential=bool(CREDENTIAL.search(name)))
    return value


def expand_headers(headers: dict[str, str]) -> dict[str, str]:
    return {name.lower(): header_value(name, expand(value).strip()) for name, value in headers.items()}


def expand_url(template: str) -> str:
    url = expand(template).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid or " " in parts.netloc:
        raise UsageError(f"'{public_url(template)}' is not a URL. Write it as https://host/path.")
    for secret in (parts.username, parts.password):
        remember(unquote(secret or ""), credential=True)
    remember(parts.query, credential=False)
    for name, value in parse_qsl(parts.query):
        remember(value, credential=bool(CREDENTIAL.search(name)))
    return url


def public_url(url: str) -> str:
    """A URL without its credentials and query."""
    return re.sub(r"^([^/]*//)?[^/]*@", r"\1", re.split(r"[?#]", url)[0])


def _mask(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def remember_environment() -> None:
    """User code may hold keys that evalrun never asked for, and put them in an exception."""
    for name, value in os.environ.items():
        if re.search(r"(KEY|TOKEN|SECRET|PASSWORD)(_|$)", name) and len(value.strip()) >= 8:
            remember(value.strip(), credential=False)


def redact(message: str) -> str:
    return _mask(message, _private)


def redact_reply(body: str) -> str:
    return _mask(body, _credentials)
