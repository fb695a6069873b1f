"""One model version on disk: an immutable directory that is published atomically."""

import dataclasses
import hashlib
import io
import os
import pickle
import secrets
import shutil
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Any

import joblib
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from overflight.errors import ArtifactError, Message
from overflight.formats.output_files import report_write_errors
from overflight.schema.validation import count_by_reason
from overflight.storage.unpickling import PLAIN_DTYPE_KINDS, load_plain_data
from overflight.tasks.base import Basis, Task, TrainingResult

ARTIFACT_FORMAT = 3  # `artifact_upgrade` handles formats 1 and 2
CARD_FILE = "card.json"
MODEL_FILE = "model.joblib"
ROWS_FILE = "rows.joblib"
_SCALAR_TYPES = frozenset({str, int, float, bool, bytes, type(None)})


class _FormatHeader(BaseModel):
    format: int


class ModelCard(_FormatHeader):
    """A version's origin, training options and test scores."""

    task: str
    version: str
    created_at: datetime
    basis: Basis
    sources: list[str]
    refitted_from: str | None = Field(
        None, description="The version of an older release that this one replaces."
    )
    rows: int
    set_aside: dict[str, int] = Field(description="The number of excluded rows, by reason.")
    options: dict[str, Any]
    seed: int
    timezone: str | None = None
    scored_rows: int
    scores: Mapping[str, Mapping[str, float | None]]
    facts: dict[str, Any] = Field(description="The model's metadata.")
    sha256: dict[str, str]


def write_version(
    task_directory: Path,
    task: Task[Any],
    result: TrainingResult,
    sources: Sequence[str],
    attachments: Mapping[str, bytes],
    refitted_from: str | None = None,
) -> ModelCard:
    """Publish `result` as a new version in `task_directory`, and return its card."""
    files = {
        MODEL_FILE: _serialize_data(encode_parameters(result.parameters)),
        ROWS_FILE: _serialize_data(result.rows.columns),
        **attachments,
    }
    now = datetime.now(UTC)
    evaluation = result.validation.evaluation if result.validation else None
    card = ModelCard(
        format=ARTIFACT_FORMAT,
        task=task.name,
        version=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
        created_at=now,
        basis=result.basis,
        sources=list(sources),
        refitted_from=refitted_from,
        rows=len(result.rows),
        set_aside=count_by_reason(result.excluded),
        options=dict(result.options),
        seed=result.seed,
        timezone=result.timezone,
        scored_rows=evaluation.row_count if evaluation else 0,
        scores=evaluation.scores if evaluation else {},
        facts=task.load_model(result.parameters).describe(),
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )
    files[CARD_FILE] = card.model_dump_json(indent=2).encode()
    staging_directory = task_directory / f".{card.version}"
    with report_write_errors(f"the {task.name} model in {task_directory}"):
        staging_directory.mkdir(parents=True)
        try:
            for name, content in files.items():
                write_synced_file(staging_directory / name, content)
            publish_path(staging_directory, task_directory / card.version)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
    return card


def encode_parameters(value: Any) -> Any:
    """Return fitted parameters as plain data: a dataclass becomes a dict of its init fields.

    Arrays are shared with `value`, not copied.
    """
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value) if field.init)
        return {name: encode_parameters(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: encode_parameters(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(encode_parameters, value))
    return value


def decode_parameters(task: Task[Any], data: dict[str, Any]) -> Any:
    """Return the plain `data` of the current format as an instance of `task.parameters_type`."""
    return _build_adapter(task.parameters_type).validate_python([data])[0]


@cache
def _build_adapter(parameters_type: Any) -> TypeAdapter[Any]:
    # pydantic accepts a config for a dataclass only if the dataclass is nested in another type.
    config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")
    list_type: Any = GenericAlias(list, parameters_type)
    return TypeAdapter(list_type, config=config)


def read_card(directory: Path) -> ModelCard:
    """Return the card of the version in `directory`, or raise ArtifactError."""
    try:
        content = (directory / CARD_FILE).read_bytes()
        if (stored_format := _FormatHeader.model_validate_json(content).format) > ARTIFACT_FORMAT:
            raise ArtifactError(
                "artifact_format_too_new",
                "{task} model {version} has format {format}, from a newer release of Overflight; "
                "this one reads format {supported_format}",
                task=directory.parent.name,
                version=directory.name,
                format=stored_format,
                supported_format=ARTIFACT_FORMAT,
            )
        card = ModelCard.model_validate_json(content)
    except (OSError, ValidationError):
        raise build_corruption_error(directory, "{name} cannot be read", name=CARD_FILE) from None
    if (card.task, card.version) != (directory.parent.name, directory.name):
        path = f"{card.task}/{card.version}"
        raise build_corruption_error(directory, "it belongs in the directory {path}", path=path)
    return card


def read_file(directory: Path, card: ModelCard, name: str) -> bytes:
    """Return the content of a version's file `name`, verified against its digest in `card`."""
    try:
        content = (directory / name).read_bytes()
    except OSError:
        raise build_corruption_error(directory, "{name} cannot be read", name=name) from None
    if hashlib.sha256(content).hexdigest() != card.sha256.get(name):
        template = "{name} does not match its SHA-256 digest"
        raise build_corruption_error(directory, template, name=name)
    return content


def read_data(directory: Path, card: ModelCard, name: str) -> dict[str, Any]:
    """Return the plain data in a version's joblib file `name`, without running any code in it."""
    try:
        data = load_plain_data(read_file(directory, card, name))
    except pickle.UnpicklingError as error:
        template = "{name} was rejected because {error}"
        raise build_corruption_error(directory, template, name=name, error=str(error)) from None
    if not isinstance(data, dict):
        template = "{name} holds a {type}; expected a dict"
        raise build_corruption_error(directory, template, name=name, type=type(data).__name__)
    return data


def build_corruption_error(directory: Path, template: str, /, **parameters: Any) -> ArtifactError:
    """Return the error for the corrupt version in `directory`. `template` states the cause."""
    return ArtifactError(
        "corrupt_model",
        "{task} model {version} is corrupt: {cause}. "
        "Restore it, activate another version or train a new one",
        task=directory.parent.name,
        version=directory.name,
        cause=Message("corrupt_model", template, **parameters),
    )


def write_synced_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` and flush it to the disk."""
    path.unlink(missing_ok=True)  # a symbolic link would redirect the write
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def publish_path(staging_path: Path, path: Path) -> None:
    """Rename `staging_path` to `path` atomically, and make the rename survive a power failure."""
    staging_path.replace(path)
    if os.name == "posix":
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _serialize_data(data: dict[str, Any]) -> bytes:
    _require_plain(data)
    buffer = io.BytesIO()
    joblib.dump(data, buffer, compress=("zlib", 1))
    return buffer.getvalue()


def _require_plain(value: object) -> None:
    """Raise TypeError for any class instance, which would tie the artifact to this release."""
    if type(value) is dict:
        _require_plain([*value, *value.values()])
    elif type(value) is np.ndarray or isinstance(value, np.generic):
        if value.dtype.kind not in PLAIN_DTYPE_KINDS:
            raise TypeError(f"an artifact holds plain data only; got the dtype {value.dtype}")
        if value.dtype == object:
            _require_plain(value.tolist())
    elif isinstance(value, list | tuple) and type(value) in (list, tuple):
        if not set(map(type, value)) <= _SCALAR_TYPES:
            for item in value:
                _require_plain(item)
    elif type(value) not in _SCALAR_TYPES:
        raise TypeError(f"an artifact holds plain data only; got {type(value)}")
