"""A release gate for LLM classifiers. `evalrun.run(config)` is the Python entry point."""

from typing import TYPE_CHECKING, Any

from evalrun.core.errors import Rejected, UsageError
from evalrun.records import Example, Measure, Prediction, Result, Run

if TYPE_CHECKING:
    from evalrun.pipeline.api import run

__version__ = "0.1.0"
__all__ = ["Example", "Measure", "Prediction", "Rejected", "Result", "Run", "UsageError", "run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `evalrun --version` and `from evalrun import Rejected` stay quick.
    if name == "run":
        from evalrun.pipeline.api import run

        return run
    raise AttributeError(f"module 'evalrun' has no attribute {name!r}")
