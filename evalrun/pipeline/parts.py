"""Builds a config's provider and scorer."""

from collections.abc import Callable
from functools import cache, partial

from evalrun.config.load import Config
from evalrun.config.settings import HTTP_PROVIDERS
from evalrun.core.errors import Problems
from evalrun.core.jsontext import dumps
from evalrun.data.survey import Survey
from evalrun.evaluators import judge
from evalrun.evaluators.rules import Rules, Services
from evalrun.evaluators.scorer import Scorer
from evalrun.providers import Provider, embedding, offline
from evalrun.providers.model import Model
from evalrun.providers.session import Session
from evalrun.records import Example, Json

Downloads = list[Callable[[], object]]  # left until just before the run, so that a check fetches nothing


def provider(
    config: Config, session: Session, shots: list[Example], recorded: list[Json], downloads: Downloads
) -> Provider:
    settings = config.classifier
    if settings.provider in HTTP_PROVIDERS:
        logprobs = settings.confidence == "logprobs"
        return Model(settings, session, config.output, config.render, config.system, shots, logprobs=logprobs)
    if settings.provider == "recorded":
        return offline.Recorded(config.output, recorded)
    if settings.provider == "python":
        return offline.Python(config, session)
    local = offline.Local(config, session, shots)
    downloads.append(local.load)
    return local


def scorer(
    config: Config, session: Session, found: Survey, downloads: Downloads, problems: Problems
) -> Scorer:
    def ask(settings: judge.Judge) -> judge.Ask:
        return Model(settings, session, judge.OUTPUT, dumps, settings.system, []).ask

    def similarity(model: str | None) -> Callable[[str, str], float]:
        embedding.require_extra()
        downloads.append(load := cache(partial(embedding.load, model, config.source.folder)))
        return lambda a, b: load().similarity(a, b)

    rules = Rules(config, found.leaves, Services(ask, similarity), problems)
    return Scorer(config, found.task, rules, found.name, problems, traceback=session.traceback)
