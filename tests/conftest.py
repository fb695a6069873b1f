import os
import shutil
from contextlib import ExitStack

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient

from tests.support.postgres import Postgres, find_programs
from tests.support.programs import require_program


@pytest.fixture(scope="session")
def default_models(tmp_path_factory):
    """A directory with every task's default model, made once for all of pytest's workers."""
    from overflight.services.training import ensure_default_model
    from overflight.storage.model_registry import get_model_registry
    from overflight.tasks.registry import TASKS

    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "starters"
    for task in TASKS:
        ensure_default_model(get_model_registry(directory, task))
    return directory


@pytest.fixture
def models_dir(default_models, tmp_path):
    """A copy of the default models that a test may change."""
    return shutil.copytree(default_models, tmp_path / "models")


@pytest.fixture(scope="session")
def postgres():
    with Postgres(require_program(find_programs(), "Postgres")) as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/history.db"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, sqlite_url):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return sqlite_url
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def create_client(models_dir, sqlite_url):
    """Starts the application in this process, with any settings, and gives its client."""
    from overflight.api.app import create_app
    from overflight.settings import Settings

    with ExitStack() as stack:

        def start(**settings):
            defaults = {"models_dir": models_dir, "database_url": sqlite_url}
            app = create_app(Settings(**defaults | settings))
            return stack.enter_context(TestClient(app, base_url="http://127.0.0.1"))

        yield start


@pytest.fixture
def client(create_client, database_url):
    """The application on each kind of database."""
    return create_client(database_url=database_url)


@pytest.fixture
def overflight(models_dir, sqlite_url, tmp_path, monkeypatch):
    """Runs a command line in the test's directory, and checks its exit status."""
    from overflight.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVERFLIGHT_MODELS_DIR", str(models_dir))
    monkeypatch.setenv("OVERFLIGHT_DATABASE_URL", sqlite_url)

    def run(line, status=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(autouse=True, scope="session")
def _no_settings_of_the_developer():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("OVERFLIGHT_")]:
            patch.delenv(name)
        yield
