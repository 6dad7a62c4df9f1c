import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.project import AMBIENT, Project, need  # noqa: E402
from support.server import Api  # noqa: E402

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """A test that calls the Python API sees no real key, and saves its runs in its own folder."""
    monkeypatch.chdir(tmp_path)
    for name in filter(AMBIENT.match, list(os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture
def api():
    with Api() as server:
        yield server


@pytest.fixture
def project(tmp_path, api):
    return Project(tmp_path, api)


@pytest.fixture(scope="session")
def embeddings(tmp_path_factory):
    from evalrun import UsageError
    from evalrun.providers import embedding

    try:
        return embedding.load(None, tmp_path_factory.mktemp("empty"))
    except UsageError as error:
        need(False, f"the embedding model: {error}")
