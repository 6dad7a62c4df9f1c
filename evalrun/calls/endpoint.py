"""Where calls go, and the headers that go with them."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from evalrun.core import secrets
from evalrun.core.errors import UsageError
from evalrun.core.jsontext import dumps


class Endpoint(NamedTuple):
    shown: str  # the base URL with no secret in it
    identity: str  # all that could change a reply, less the credentials; hashed into each cache key
    base: str
    headers: dict[str, str]
    missing: str | None = None  # why no call can be made; a dry run goes on without

    def url(self, path: str) -> str:
        """Without any login, which goes in a header. The path's query joins that of the base URL."""
        route, _, query = path.partition("?")
        base = urlsplit(self.base)
        queries = [part for part in (base.query, query) if part]
        _, _, host = base.netloc.rpartition("@")
        whole_path = base.path.rstrip("/") + route if route else base.path
        return base._replace(netloc=host, path=whole_path, query="&".join(queries)).geturl()

    def __repr__(self) -> str:
        return f"<Endpoint {self.shown}>"  # the other fields hold keys


def resolve(
    kind: str,
    url: str,
    *,
    fixed_headers: dict[str, str],
    user_headers: dict[str, str],
    credentials: Callable[[], dict[str, str]],
) -> Endpoint:
    """`url` and `user_headers` may hold `${NAME}`. `credentials` raises `UsageError` if there are none."""
    shown = secrets.public_url(url).rstrip("/")
    identity = _identity(kind, url, fixed_headers, user_headers)
    if not secrets.VARIABLE.search(url):
        secrets.expand_url(url)  # a bad address is a mistake even where no call is made
    try:
        headers = {**fixed_headers, **credentials(), **secrets.expand_headers(user_headers)}
        return Endpoint(shown, identity, secrets.expand_url(url), headers)
    except UsageError as error:
        return Endpoint(shown, identity, "", {}, missing=str(error))


def _identity(kind: str, url: str, fixed_headers: dict[str, str], user_headers: dict[str, str]) -> str:
    """A gateway may choose the model by a header or a query, so only credentials are left out."""
    public = secrets.expand_public(url)
    _, _, query = public.partition("?")
    parameters = [(name, value) for name, value in parse_qsl(query) if not _is_credential(name)]
    headers = dict(fixed_headers)
    for name, value in user_headers.items():
        if not _is_credential(name):
            headers[name.lower()] = secrets.expand_public(value)
    return dumps([kind, address_of(url), parameters, sorted(headers.items())])


def address_of(url: str) -> str:
    """For a digest. Even a variable named like a credential, as AUTH_URL is, may choose the server."""
    return secrets.public_url(secrets.expand_for_a_digest(url)).rstrip("/")


def _is_credential(name: str) -> bool:
    return secrets.ONLY_CREDENTIAL.search(name) is not None
