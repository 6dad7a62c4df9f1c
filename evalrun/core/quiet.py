"""Keeps a library quiet for a moment, and then restores the settings of the application around evalrun."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from evalrun.core.threads import fork_safe_lock

# The settings belong to the whole process. If two threads' blocks overlapped, the later one to end could
# restore the other's setting for good.
_LOCK = fork_safe_lock()


@contextmanager
def without_logging(library: str) -> Iterator[None]:
    """Silence a library's logger within the `with` block."""
    logger = logging.getLogger(library)
    with _LOCK:
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            logger.setLevel(level)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Ignore Python's warnings within the `with` block."""
    with _LOCK, warnings.catch_warnings(action="ignore"):
        yield
