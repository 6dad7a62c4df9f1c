"""How a run was asked for."""

from dataclasses import dataclass

RUN = "run"


@dataclass(frozen=True)
class Origin:
    """The command that made a run, and its overrides. These tell a config's own runs from experiments."""

    command: str  # `run` also stands for `evalrun.run()`
    overrides: str | None = None  # a digest, or None if there were none
