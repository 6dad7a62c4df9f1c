import os
import shutil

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


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def width():
    """Of the browser's window. A test may take it as a parameter."""
    return 1280


@pytest.fixture
def visit(project, browser, width):
    """Runs a command and opens its page, which must fetch nothing and raise no error."""
    page = browser.new_page(viewport={"width": width, "height": 800})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*arguments):
        project.cli(*arguments, "--html", "page.html")
        page.goto("about:blank")
        page.goto((project.folder / "page.html").as_uri())
        return page

    yield open_report
    assert not errors
    assert all(url.startswith(f"{project.folder.as_uri()}/page.") for url in requests)


@pytest.fixture(scope="session")
def embeddings(tmp_path_factory):
    from evalrun import UsageError
    from evalrun.providers import embedding

    try:
        return embedding.load(None, tmp_path_factory.mktemp("empty"))
    except UsageError as error:
        need(False, f"the embedding model: {error}")
