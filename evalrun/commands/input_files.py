"""Finds the files that a command reads, so that `outputs.check` can refuse to overwrite them.

This happens before any work, and must succeed even for a config that does not load. So the config is not
validated: every string in it is treated as a possible path, whichever key or variant holds it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evalrun.config.overrides import Assignment
from evalrun.core import yamltext
from evalrun.core.errors import UsageError
from evalrun.core.files import MAX_CONFIG_BYTES, decode, read_bytes
from evalrun.store import reading, saved

_COMMENT = re.compile(r"(?:^|\s)#.*")
_BETWEEN_VALUES = re.compile(r"""['",\[\]{}\n]|:\s|\s- """)


class InputFiles(NamedTuple):
    """The configs, overrides and runs that a command line names."""

    configs: Sequence[Path] = ()
    overrides: Sequence[Assignment] = ()
    runs: Sequence[str | None] = ()  # names for `saved.locate`; None for an option that was not given
    every_saved_run: bool = False
    data_files: Sequence[Path] = ()  # files that are read and name no others, such as those of `predict`
    queues: Sequence[Path] = ()  # from `sample`; the file beside each names a config and a pool

    def files(self) -> Iterator[Path]:
        """Yield every path that the command might read. Many of these paths will not exist."""
        yield from self.data_files
        assigned = [override.partition("=")[2] for override in self.overrides if isinstance(override, str)]
        configs = list(self.configs)
        for queue in self.queues:
            from evalrun.store import sample_file  # imported here to keep start-up fast

            yield from (queue, sample_file.path_beside(queue))
            with suppress(UsageError):  # the command reports a missing or damaged file itself
                command = sample_file.read(sample_file.path_beside(queue)).command
                yield from (queue.parent / name for name in command.files)
                configs.append(queue.parent / command.config)
                assigned += [override.partition("=")[2] for override in command.overrides]
        named = {
            config: {text for value in assigned for text in _strings_in_yaml(value)} for config in configs
        }
        for run in self._run_files():
            yield run
            for config, recorded in _inputs_of_run(run):
                named.setdefault(config, set()).update(recorded)
        for config, names in named.items():
            yield config
            for name in {*names, *_strings_in_file(config)}:
                yield config.parent / name
                if ".py:" in name:  # as in `user.py:classify`
                    yield config.parent / name.rpartition(":")[0]

    def _run_files(self) -> Iterator[Path]:
        if self.every_saved_run:
            yield from saved.paths()
        for name in filter(None, self.runs):
            with suppress(UsageError):  # the command reports an unknown run itself
                yield saved.locate(name, wanted=lambda summary: True)


def _inputs_of_run(run: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each possible path of a saved run's config, with the files that the config named at the time.

    A run records its config's path relative to the folder in which it was made. That may be the working
    directory, or any folder above the run file.
    """
    summary = reading.read_summary(run)
    if summary is None and run.is_file():
        with suppress(UsageError):
            summary = reading.read(run)  # a JSON formatter may have split the summary line
    if summary:
        config = summary.setup.config
        names = [*_strings(config.settings.dataset), *config.examples_files]
        for folder in (Path.cwd(), *run.resolve().parents):
            yield folder / config.file, names


def _strings_in_file(config: Path) -> list[str]:
    with suppress(UsageError, OSError):
        if config.is_file():  # skip a pipe, which can be read only once
            return _strings_in_yaml(decode(read_bytes(config, MAX_CONFIG_BYTES), errors="replace"))
    return []


def _strings_in_yaml(yaml: str) -> list[str]:
    """Return the YAML text itself and every string value in it.

    If the YAML is invalid, the values are guessed by splitting the text at its punctuation.
    """
    try:
        return [yaml, *_strings(yamltext.parse(yaml, ""))]
    except UsageError:
        return [yaml, *map(str.strip, _BETWEEN_VALUES.split(_COMMENT.sub("", yaml)))]


def _strings(value: Any) -> Iterator[str]:
    """Yield every string value in nested dicts and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
