"""A task's stored model versions, its activation log, and a cache of the loaded versions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from overflight.errors import ArtifactError, ConflictError, Joined, NotFoundError
from overflight.formats.output_files import report_write_errors
from overflight.schema.batch import RecordBatch
from overflight.storage import artifacts
from overflight.storage.artifact_upgrade import upgrade_model_data
from overflight.storage.artifacts import ModelCard
from overflight.tasks.base import Model, Task, TrainingResult
from overflight.tasks.registry import TASKS

MAX_CACHED_VERSIONS = 4  # of each task, besides the active one


class Activation(BaseModel):
    time: datetime
    version: str
    by: str
    rollback: bool = False


_ACTIVATION_LOG = TypeAdapter(list[Activation])


class LoadedModel(NamedTuple):
    model: Model
    card: ModelCard


class ModelRegistry:
    """One task's versions. Any number of threads and processes may share `models_dir`.

    It never trains: `services.training` creates default models and refits obsolete versions.
    """

    def __init__(self, models_dir: Path, task: Task[Any]) -> None:
        self.task = task
        self.directory = models_dir / task.name
        self._log_path = self.directory / "activations.json"
        self._file_lock = FileLock(self.directory / ".lock")
        self._active: tuple[object, str | None] = (None, None)  # the log's stat, and its version
        self._successors: dict[str, str] = {}
        self._cache: dict[str, LoadedModel] = {}
        self._cache_lock = Lock()

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Exclude other threads and processes from changing this task's models. Reentrant."""
        with report_write_errors(f"in {self.directory}"):
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = self._file_lock.acquire()
        with lock:
            yield

    def list_versions(self) -> list[str]:
        """Return the names of the stored versions, sorted."""
        return sorted(path.name for path in self.directory.glob("[0-9]*") if path.is_dir())

    def get_version_directory(self, version: str) -> Path:
        """Return the directory of `version`, or raise NotFoundError."""
        if version not in (versions := self.list_versions()):
            raise NotFoundError(
                "unknown_version",
                "{task} has no version {version!r}; the latest are {latest}",
                task=self.task.name,
                version=version[:80],
                latest=Joined(versions[-5:] or ["none"]),
            )
        return self.directory / version

    def read_card(self, version: str) -> ModelCard:
        return artifacts.read_card(self.get_version_directory(version))

    def list_cards(self) -> tuple[list[ModelCard], dict[str, str]]:
        """Return the readable cards, oldest first, and the error text of each other version."""
        cards, errors = [], {}
        for version in self.list_versions():
            try:
                cards.append(artifacts.read_card(self.directory / version))
            except ArtifactError as error:
                errors[version] = str(error)
        return sorted(cards, key=lambda card: card.created_at), errors

    def load_training_rows(self, version: str) -> RecordBatch:
        directory, card = self.get_version_directory(version), self.read_card(version)
        return RecordBatch(artifacts.read_data(directory, card, artifacts.ROWS_FILE))

    def read_attachment(self, version: str, name: str) -> bytes:
        card = self.read_card(version)
        if name not in card.sha256:
            raise NotFoundError(
                "unknown_attachment",
                "{task} model {version} has no {name}",
                task=self.task.name,
                version=version,
                name=name,
            )
        return artifacts.read_file(self.directory / version, card, name)

    def add_version(
        self,
        result: TrainingResult,
        sources: Sequence[str] = (),
        attachments: Mapping[str, bytes] | None = None,
        refitted_from: str | None = None,
    ) -> ModelCard:
        """Store `result` and `attachments` as a version, without activating it. Return its card."""
        return artifacts.write_version(
            self.directory, self.task, result, sources, attachments or {}, refitted_from
        )

    def requires_refit(self, card: ModelCard) -> bool:
        """Return whether the version is obsolete: this release has no scorer for its format."""
        return self.task.refit_on_upgrade and card.format < artifacts.ARTIFACT_FORMAT

    def find_successor(self, version: str) -> str | None:
        """Return the version that was refitted from `version`, if there is one."""
        if self.task.refit_on_upgrade:
            cards = self.list_cards()[0]
            self._successors = {c.refitted_from: c.version for c in cards if c.refitted_from}
        return self._successors.get(version)

    def get_cached_model(self, version: str | None = None) -> LoadedModel | None:
        """Return `version` (by default the active one) or its successor, if it is in memory."""
        version = version or self.get_active_version() or ""
        return self._cache.get(self._successors.get(version, version))

    def load_version(self, version: str) -> LoadedModel:
        """Return the stored `version`, which is read only if it is not cached."""
        with self._cache_lock:
            if version not in self._cache:
                self._cache[version] = self._read_model(version)
                inactive_versions = [name for name in self._cache if name != self._active[1]]
                for evicted_version in inactive_versions[:-MAX_CACHED_VERSIONS]:
                    del self._cache[evicted_version]
            return self._cache[version]

    def list_activations(self) -> list[Activation]:
        """Return the activation log, oldest first. Its last entry is the active version."""
        try:
            return _ACTIVATION_LOG.validate_json(self._log_path.read_bytes())
        except FileNotFoundError:
            return []
        except (OSError, ValidationError):
            raise ArtifactError(
                "corrupt_activation_log",
                "{task}/{name} in the models directory is corrupt. "
                "Restore it, or delete it and activate a version",
                task=self.task.name,
                name=self._log_path.name,
            ) from None

    def get_active_version(self) -> str | None:
        """Return the active version, for the cost of one `stat`, so every request can call it."""
        try:
            status = self._log_path.stat()
        except FileNotFoundError:
            return None
        signature = (status.st_ino, status.st_mtime_ns, status.st_size)
        if signature != self._active[0]:
            activations = self.list_activations()
            self._active = (signature, activations[-1].version if activations else None)
        return self._active[1]

    def find_latest_version(self) -> str | None:
        """Return the version that was trained last. A refit does not make a version newer."""
        cards = self.list_cards()[0]
        trained_versions = [card.version for card in cards if not card.refitted_from]
        # An origin may have been deleted since its refit. Its name starts with its training time.
        deleted_origins = {card.refitted_from or "" for card in cards} - {"", *trained_versions}
        return max([*trained_versions[-1:], *deleted_origins], default=None)

    def find_previous_version(self) -> str:
        """Return the version that a rollback restores, or raise ConflictError.

        A version and its successor count as one, which is returned under the origin's name.
        """
        origins = {card.version: card.refitted_from for card in self.list_cards()[0]}
        stack: list[str] = []
        for activation in self.list_activations():
            version = origins.get(activation.version) or activation.version
            if activation.rollback:
                del stack[-1:]
            elif stack[-1:] != [version]:
                stack.append(version)
        if len(stack) < 2:
            template = "no earlier {task} model was ever active"
            raise ConflictError("no_previous_version", template, task=self.task.name)
        return stack[-2]

    def activate_version(self, version: str, by: str, is_rollback: bool = False) -> None:
        """Append `version` to the activation log, after checking that it loads."""
        self._read_model(version)  # bypasses the cache, because other workers read from the disk
        staging_path = self._log_path.with_suffix(".draft")
        with self.hold_lock(), report_write_errors(str(self._log_path)):
            entry = Activation(time=datetime.now(UTC), version=version, by=by, rollback=is_rollback)
            content = _ACTIVATION_LOG.dump_json([*self.list_activations(), entry], indent=2)
            try:
                artifacts.write_synced_file(staging_path, content)
                artifacts.publish_path(staging_path, self._log_path)
            finally:
                staging_path.unlink(missing_ok=True)

    def _read_model(self, version: str) -> LoadedModel:
        card, directory = self.read_card(version), self.directory / version
        if self.requires_refit(card):
            template = "{task} model {version} is from an older release, and must be refitted"
            raise ArtifactError("refit_required", template, task=card.task, version=version)
        data = artifacts.read_data(directory, card, artifacts.MODEL_FILE)
        try:
            if card.format < artifacts.ARTIFACT_FORMAT:
                data = upgrade_model_data(self.task.name, data)
            parameters = artifacts.decode_parameters(self.task, data)
            return LoadedModel(self.task.load_model(parameters), card)
        except Exception as error:  # whatever the cause, the other tasks must stay available
            raise artifacts.build_corruption_error(
                directory, "it does not load ({error})", error=repr(error)
            ) from error


@cache
def get_model_registry(models_dir: Path, task: str) -> ModelRegistry:
    """Return this process's one registry of `task`, so that each model is loaded once."""
    return ModelRegistry(models_dir, TASKS[task])
