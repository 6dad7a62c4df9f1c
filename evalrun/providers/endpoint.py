"""Where a model's calls go, and which key goes with them."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from evalrun.config.settings import ModelSettings
from evalrun.core import secrets
from evalrun.core.errors import UsageError
from evalrun.core.jsontext import dumps
from evalrun.providers.wire import Wire


@dataclass(frozen=True)
class Endpoint:
    shown: str  # the base URL with no secret in it
    identity: str  # all that could change a reply, less the credentials
    base: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    missing: str | None = None  # why no call can be made; a dry run goes on without

    def url(self, path: str, query: str = "") -> str:
        parts = urlsplit(self.base)
        joined = "&".join(filter(None, (parts.query, query)))
        return parts._replace(path=parts.path.rstrip("/") + path, query=joined).geturl()


def resolve(settings: ModelSettings, wire: Wire) -> Endpoint:
    name = settings.api_key_env
    if name and name not in os.environ and not re.fullmatch(r"[A-Z_][A-Z\d_]{0,63}|[A-Za-z_]\w{0,19}", name):
        # Not quoted back, since it may well be the key itself.
        raise UsageError(
            "api_key_env takes a variable's name, such as MY_KEY, with no $ and not the key itself."
        )
    template = settings.base_url or os.environ.get(wire.base_variable, "").strip() or wire.address
    public = secrets.expand_public(template)
    query = [
        pair for pair in parse_qsl(public.partition("?")[2]) if not secrets.ONLY_CREDENTIAL.search(pair[0])
    ]
    routing = {
        name.lower(): secrets.expand_public(value)
        for name, value in settings.headers.items()
        if not secrets.ONLY_CREDENTIAL.search(name)
    }
    identity = dumps(
        [
            wire.name,
            secrets.public_url(public).rstrip("/"),
            query,
            sorted({**wire.headers, **routing}.items()),
        ]
    )
    shown = secrets.public_url(template).rstrip("/")
    if not secrets.VARIABLE.search(template):
        secrets.expand_url(template)  # a bad address is a mistake even where no call is made
    try:
        headers = {
            **wire.headers,
            **_authorization(settings, wire),
            **secrets.expand_headers(settings.headers),
        }
        return Endpoint(shown, identity, secrets.expand_url(template), headers)
    except UsageError as error:
        return Endpoint(shown, identity, "", {}, missing=str(error))


def _authorization(settings: ModelSettings, wire: Wire) -> dict[str, str]:
    name = settings.api_key_env
    # A config can name any server, so the vendor's own key never goes there unasked.
    if name is None and settings.base_url is None:
        name = next((name for name in wire.key_variables if os.environ.get(name, "").strip()), None)
        if name is None:
            raise UsageError(
                f"no API key. Set {wire.key_variables[0]}, or name another variable in api_key_env."
            )
    if name is None:
        return {}
    return {"authorization": secrets.header_value("authorization", f"Bearer {secrets.variable(name)}")}
