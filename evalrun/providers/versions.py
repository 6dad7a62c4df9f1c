"""`classifier.version`, with which the user names what evalrun cannot see of their function or service.

Setting it turns caching on. It may read environment variables, as in `${GIT_SHA}`.
"""

import re
from typing import Any

from evalrun.calls.endpoint import Endpoint
from evalrun.config.key_types import key
from evalrun.core import jsontext, secrets
from evalrun.core.errors import UsageError
from evalrun.records import Json

_AZURE_SECRET_NAME = re.compile(r"(^|_)(sig|code)($|_)", re.I)  # Azure's names for a secret in a URL


def version_key() -> Any:
    """Declare the `version` key, in a provider's options."""
    return key(None, "For `python` and `http`: your code's version. Turns caching on. May hold `${NAME}`.")


def version_identity(version: str | None) -> Json:
    """Return the version as a part of the classifier's identity, which is empty if there is no version.

    The version is given as a digest if it comes from an environment variable that is named like a secret.
    """
    if not version:
        return {}
    value = secrets.expand_for_digest(version)
    names = secrets.VARIABLE.findall(version)
    is_secret = any(secrets.is_secret_name(name) or _AZURE_SECRET_NAME.search(name) for name in names)
    return {"version": jsontext.digest(value) if is_secret else value}


def with_version(endpoint: Endpoint, version: str | None) -> Endpoint:
    """Make the version part of the endpoint's cache keys, so that a new version reuses no old replies.

    If the version needs an environment variable that is unset or empty, the endpoint cannot be called.
    """
    try:
        value = secrets.expand(version or "")
    except UsageError as error:
        return endpoint._replace(unavailable_reason=f"classifier.version: {error}")
    return endpoint._replace(identity=jsontext.dumps([endpoint.identity, value]))
