"""Opens the models directory and the database that the settings name, with lazy imports."""

from typing import TYPE_CHECKING

import click

from overflight.errors import Joined
from overflight.schema.validation import InputError

if TYPE_CHECKING:
    from overflight.settings import Settings
    from overflight.storage.database import Database
    from overflight.storage.model_registry import ModelRegistry


def load_settings() -> "Settings":
    from pydantic import ValidationError

    from overflight.settings import Settings

    try:
        return Settings()
    except ValidationError as error:
        details = [f"OVERFLIGHT_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors()]
        raise InputError("invalid_settings", "{details}", details=Joined(details, ". ")) from None


def open_registry(task: str) -> "ModelRegistry":
    from overflight.storage.model_registry import get_model_registry

    return get_model_registry(load_settings().models_dir, task)


def open_database(create: bool = False) -> "Database":
    """Return the database, which stays open until the command ends.

    `create` is off by default: in the wrong directory, a new file would look like an empty history.
    """
    from overflight.storage.database import Database

    database = Database(load_settings().database_url.get_secret_value(), create)
    click.get_current_context().call_on_close(database.close)
    return database
