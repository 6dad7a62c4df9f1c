"""A release gate for LLM classifiers.

Call `evalrun.run(config)` to evaluate a classifier from Python. It returns a `Run`, which holds the verdict,
a `Measure` for each metric and a `Result` for each row. Call `evalrun.load(config)` to use that same
classifier in an application.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evalrun.core.errors import CallError, Rejected, UnusableAnswer, UsageError

if TYPE_CHECKING:
    from evalrun.api.classifier import Classifier, load
    from evalrun.api.evaluation import Run, run
    from evalrun.measures.values import Measure
    from evalrun.records import Example, Prediction, Result
    from evalrun.records.answer import Answer

__version__ = "0.2.0"
__all__ = [
    "Answer",
    "CallError",
    "Classifier",
    "Example",
    "Measure",
    "Prediction",
    "Rejected",
    "Result",
    "Run",
    "UnusableAnswer",
    "UsageError",
    "load",
    "run",
]

# The module that defines each public name. It is imported on first use, so that `evalrun --version` and
# `from evalrun import Rejected` stay quick.
_LAZY_MODULES = {
    "Answer": "records.answer",
    "Example": "records",
    "Prediction": "records",
    "Result": "records",
    "Measure": "measures.values",
    "Run": "api.evaluation",
    "run": "api.evaluation",
    "Classifier": "api.classifier",
    "load": "api.classifier",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'evalrun' has no attribute {name!r}")
    return getattr(import_module(f"evalrun.{_LAZY_MODULES[name]}"), name)
