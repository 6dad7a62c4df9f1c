"""A model's endpoint, and which key may go there."""

import os
import re

from evalrun.calls import endpoint
from evalrun.core import secrets
from evalrun.core.errors import UsageError
from evalrun.providers.wires.wire import Wire

_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z\d_]{0,63}|[A-Za-z_]\w{0,19}")


def endpoint_of(wire: Wire) -> endpoint.Endpoint:
    options = wire.options
    variable = options.api_key_env
    if variable and variable not in os.environ and not _VARIABLE_NAME.fullmatch(variable):
        # Not quoted back, since it may well be the key itself.
        raise UsageError(
            "api_key_env takes a variable's name, such as MY_KEY, with no $ and not the key itself."
        )
    return endpoint.resolve(
        wire.name,
        wire.server,
        fixed_headers=wire.headers,
        user_headers=options.headers,
        credentials=lambda: _credentials(wire),
    )


def vendor_key_variable(wire: type[Wire]) -> str | None:
    """The first of the vendor's usual variables that is set."""
    return next((name for name in wire.key_variables if os.environ.get(name, "").strip()), None)


def _credentials(wire: Wire) -> dict[str, str]:
    variable = wire.options.api_key_env
    if variable is None:
        # A config can name any server, so the vendor's own key never goes there unasked.
        if wire.options.base_url is not None:
            return {}
        variable = vendor_key_variable(type(wire))
    if variable is None:
        raise UsageError(f"no API key. Set {wire.key_variables[0]}, or name another variable in api_key_env.")
    headers = wire.authorization(secrets.variable(variable))
    return {name.lower(): secrets.header_value(name, value) for name, value in headers.items()}
