"""A server, and tabs on it that fail a test on a logged error or a request to another host."""

import shutil
from contextlib import ExitStack

import pytest

from tests.console.driver import Console
from tests.support.browser import launch_chromium, open_tab
from tests.support.server import Server


@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture(scope="session")
def server_directory(default_models, tmp_path_factory):
    server_directory = tmp_path_factory.mktemp("console")
    shutil.copytree(default_models, server_directory / "models")
    return server_directory


@pytest.fixture(scope="session")
def server(server_directory):
    with Server(
        server_directory / "models", f"sqlite:///{server_directory}/history.db"
    ) as instance:
        yield instance


@pytest.fixture
def api(server):
    with server.client() as client:
        yield client


@pytest.fixture
def browse(browser):
    """Opens a tab of the test's own."""
    with ExitStack() as stack:

        def start(url, **options):
            console = Console(stack.enter_context(open_tab(browser, url, **options)))
            stack.callback(console.assert_no_errors)
            return console

        yield start


@pytest.fixture(scope="package")
def shared_tab(browser, server):
    """Plotly is slow to load, so most tests take turns in one tab."""
    with open_tab(browser, server.url) as tab:
        yield tab


@pytest.fixture
def console(shared_tab):
    console = Console(shared_tab)
    console.page.set_viewport_size({"width": 1280, "height": 800})
    console.open_view("nothing")
    yield console
    console.assert_no_errors()
