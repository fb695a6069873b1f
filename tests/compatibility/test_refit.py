"""A version that this release cannot score is refitted once, and replaced by its successor."""

import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from overflight.errors import ArtifactError, ConflictError
from overflight.formats.table import Table
from overflight.services import training
from overflight.services.provenance import split_training_rows
from overflight.storage.model_registry import ModelRegistry
from overflight.tasks.registry import TASKS
from overflight.tasks.training import generate_sample_rows, train_default_model, train_task

TASK = replace(TASKS["noise"], refit_on_upgrade=True)
FAST_OPTIONS = {"method": "surfaces"}


@pytest.fixture
def registry(tmp_path):
    return ModelRegistry(tmp_path / "obsolete", TASK)


@pytest.fixture(scope="module")
def physics_result():
    return train_default_model(TASK)


@pytest.fixture(scope="module")
def measured_result():
    rows = generate_sample_rows(TASK).take(slice(120)).replace(simulated=np.zeros(120))
    return train_task(TASK, Table(rows), FAST_OPTIONS, seed=7, timezone="Asia/Tokyo")


def add_obsolete_version(registry, result, sources=(), activate=True, **options):
    """Store `result` under a card of format 2, and return its version."""
    version = training.store_model(registry, result, sources, **options).version
    if activate:
        registry.activate_version(version, by="test")
    path = registry.get_version_directory(version) / "card.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    return version


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_successor_keeps_rows_options_seed_and_zone_and_origin_is_unchanged(
    registry, measured_result
):
    origin = add_obsolete_version(registry, measured_result, ["events.csv"])
    files, origin_card = read_files(registry.directory / origin), registry.read_card(origin)
    card = training.load_model(registry).card
    assert (card.refitted_from, registry.get_active_version()) == (origin, card.version)
    for name in ("basis", "sources", "rows", "options", "seed", "timezone", "scores"):
        assert getattr(card, name) == getattr(origin_card, name), name
    assert registry.read_attachment(card.version, "report.html")
    assert read_files(registry.directory / origin) == files
    assert [entry.by for entry in registry.list_activations()] == ["test", "upgrade"]


def test_missing_columns_and_removed_options_do_not_stop_a_refit(registry, measured_result):
    rows = measured_result.rows.drop_column("route").drop_column("simulated")
    options = {**FAST_OPTIONS, "removed": 1}
    result = replace(measured_result, options=options, basis="simulated", validation=None)
    add_obsolete_version(registry, replace(result, rows=rows))
    card = training.load_model(registry).card
    assert (card.basis, card.options, card.rows) == ("simulated", FAST_OPTIONS, len(rows))


@pytest.mark.parametrize("has_provenance_file", [True, False])
def test_successor_knows_which_rows_came_from_outcomes(
    registry, measured_result, has_provenance_file
):
    file_result = replace(measured_result, rows=measured_result.rows.take(slice(70)))
    add_obsolete_version(registry, replace(file_result, validation=None), ["events.csv"], False)
    options = {"table": Table(measured_result.rows), "file_row_count": 70}
    sources = ["events.csv", "outcomes"]
    add_obsolete_version(
        registry, measured_result, sources, **options if has_provenance_file else {}
    )
    card = training.load_model(registry).card
    assert "provenance.json" in card.sha256
    file_rows, outcome_rows = split_training_rows(registry, card)
    assert (len(file_rows), len(outcome_rows)) == (70, len(measured_result.rows) - 70)


def test_concurrent_callers_share_one_successor(registry, physics_result):
    origin = add_obsolete_version(registry, physics_result)
    registries = [ModelRegistry(registry.directory.parent, TASK) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        loaded = pool.map(training.load_model, registries, [None, origin] * 2)
    [(version, basis)] = {(card.version, card.basis) for _, card in loaded}
    assert (set(registry.list_versions()), basis) == ({origin, version}, "physics")
    assert len(registry.list_activations()) == 2


def test_pinning_gives_the_successor_and_does_not_activate_it(registry, physics_result):
    origin = add_obsolete_version(registry, physics_result)
    newer = training.store_model(registry, physics_result).version
    training.activate_version(registry, newer, "test")
    loaded = training.load_model(registry, origin)
    assert (loaded.card.refitted_from, registry.get_active_version()) == (origin, newer)
    assert training.load_model(registry, origin) is registry.get_cached_model(origin) is loaded
    assert training.activate_version(registry, origin, "test") == loaded.card.version
    assert training.activate_version(registry, "latest", "test") == newer


def test_rollback_counts_a_version_and_its_successor_as_one(registry, physics_result):
    first, second = (add_obsolete_version(registry, physics_result) for _ in range(2))
    second_successor = training.ensure_default_model(registry)
    assert registry.read_card(second_successor).refitted_from == second
    assert registry.read_card(training.roll_back_version(registry, "test")).refitted_from == first
    with pytest.raises(ConflictError):
        training.roll_back_version(registry, "test")
    assert training.activate_version(registry, "latest", "test") == second_successor


def test_origin_may_be_deleted_after_its_refit(registry, physics_result):
    origin = add_obsolete_version(registry, physics_result)
    successor = training.ensure_default_model(registry)
    shutil.rmtree(registry.directory / origin)
    registry = ModelRegistry(registry.directory.parent, TASK)
    assert training.load_model(registry, origin).card.version == successor
    assert training.activate_version(registry, "latest", "test") == successor


def test_read_only_directory_is_reported_and_retried(registry, physics_result, monkeypatch):
    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    origin = add_obsolete_version(registry, physics_result)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "mkdir", raise_read_only)
        with pytest.raises(ArtifactError, match=f"{origin}.*Read-only file system") as caught:
            training.load_model(registry)
    assert caught.value.message.code == "refit_not_writable"
    assert training.load_model(registry).card.refitted_from == origin


def test_failed_refit_is_reported_once_and_training_replaces_the_version(
    registry, measured_result, caplog
):
    rows = measured_result.rows
    origin = add_obsolete_version(
        registry, replace(measured_result, rows=rows.take(slice(0)), validation=None)
    )
    for _ in range(2):
        with pytest.raises(ArtifactError, match=origin) as caught:
            training.load_model(registry)
        assert caught.value.message.code == "refit_failed"
    assert (registry.list_versions(), len(caplog.records)) == ([origin], 1)
    trained = training.train_model(registry, Table(rows), FAST_OPTIONS, by="test")
    assert registry.get_active_version() == trained.card.version
