"""A config's dataset and few-shot examples, loaded once for all the variants that read them alike."""

from evalrun.config.load import Config, columns_of
from evalrun.config.settings import DatasetSettings
from evalrun.core.errors import Problems, suggest
from evalrun.core.jsontext import dumps
from evalrun.data import documents
from evalrun.data.examples import Dataset, read_examples
from evalrun.data.sources import Fetched, fetch, open_rows


class DatasetLoader:
    """Serves one config and its variants, which differ only in their classifier.

    The file or URL is fetched once, so that every variant is tried on the same rows. Its cells are read
    again only for a variant that gives them other types, as another schema does.
    """

    def __init__(self) -> None:
        self._fetched: Fetched | None = None
        self._datasets: dict[str, Dataset] = {}

    def load(self, config: Config) -> Dataset:
        answer_columns = config.classifier.answer_columns()
        _check_fields(config, config.dataset.expected, ("dataset", "expected"))
        _check_fields(config, answer_columns, ("classifier", "output"), config.output.confidence_field)
        output = config.output
        roles = [output.label_field, output.confidence_field, output.reject_label]
        reading = dumps([output.schema, roles, config.input_schema, answer_columns])
        if reading not in self._datasets:
            self._datasets[reading] = self._read(config, answer_columns)
        return self._datasets[reading]

    def _read(self, config: Config, answer_columns: str | dict[str, str] | None) -> Dataset:
        settings = config.dataset
        problems = Problems()
        file = open_rows(self._fetch(config), settings, _columns(settings, answer_columns), problems)
        return read_examples(file, config, settings, answer_columns, problems)

    def _fetch(self, config: Config) -> Fetched:
        fetched = self._fetched or fetch(config.dataset, config.source.folder)
        if config.settings.variants:  # without any, the bytes would only take up memory
            self._fetched = fetched
        return fetched


def load_shots(config: Config) -> Dataset:
    """The few-shot examples, which have the dataset's input and expected columns."""
    given = config.classifier.few_shot_rows()
    if not given:
        return Dataset.empty()
    path = given if isinstance(given, str) else None
    settings = DatasetSettings(path=path, input=config.dataset.input, expected=config.dataset.expected)
    columns = _columns(settings, None)
    problems = Problems()
    if path:
        file = open_rows(fetch(settings, config.source.folder), settings, columns, problems)
    else:
        file = documents.read_document(given, config.source.name, None, columns, problems)
    return read_examples(file, config, settings, None, problems)


def _columns(settings: DatasetSettings, answer_columns: str | dict[str, str] | None) -> list[str]:
    columns = [*settings.input, *columns_of(settings.expected), *columns_of(answer_columns), *settings.slices]
    columns += [
        name for name in (settings.id, settings.also_accept, settings.group, settings.split_column) if name
    ]
    return list(dict.fromkeys(columns))


def _check_fields(
    config: Config, columns: str | dict[str, str] | None, keys: tuple[str, str], extra: str | None = None
) -> None:
    """Each key of `{output field: column}` must be a field of the schema, or else `extra`."""
    if not isinstance(columns, dict):
        return
    shape = config.output.shape
    problems = Problems()
    for name in columns:
        if name != extra and not shape.child(name):
            place = config.source.where(*keys, name)
            problems.append(f"{place}: the schema has no such field. {suggest(name, shape.names)}")
    problems.check()
