"""Which of a version's training rows came from files, and which from outcomes."""

from contextlib import suppress

import numpy as np
from pydantic import BaseModel

from overflight.errors import ArtifactError
from overflight.schema.batch import Mask, RecordBatch
from overflight.services.promotion import find_duplicate_rows
from overflight.storage.artifacts import ModelCard
from overflight.storage.model_registry import ModelRegistry
from overflight.tasks.training import build_training_schema

OUTCOMES_SOURCE = "outcomes"  # in `ModelCard.sources`
PROVENANCE_FILE = "provenance.json"


class _Provenance(BaseModel):
    file_row_count: int  # the first training rows; all later ones are from outcomes


def encode_provenance(file_row_count: int) -> bytes:
    """Return the content of `PROVENANCE_FILE`: `file_row_count` rows are from files."""
    return _Provenance(file_row_count=file_row_count).model_dump_json().encode()


def split_training_rows(
    registry: ModelRegistry, card: ModelCard
) -> tuple[RecordBatch, RecordBatch]:
    """Return a version's rows from files and its rows from outcomes, with the current fields."""
    columns = registry.load_training_rows(card.version).columns
    rows = build_training_schema(registry.task).build_batch(columns)
    if PROVENANCE_FILE in card.sha256:
        content = registry.read_attachment(card.version, PROVENANCE_FILE)
        is_from_file = (
            np.arange(len(rows)) < _Provenance.model_validate_json(content).file_row_count
        )
    elif OUTCOMES_SOURCE in card.sources:
        is_from_file = _find_ancestor_rows(registry, card, rows)
    else:
        is_from_file = np.ones(len(rows), bool)
    return rows.take(is_from_file), rows.take(~is_from_file)


def _find_ancestor_rows(registry: ModelRegistry, card: ModelCard, rows: RecordBatch) -> Mask:
    """Releases up to 0.2.0 stored no provenance, so look for the version trained on the files."""
    file_names = set(card.sources) - {OUTCOMES_SOURCE}
    masks = [np.zeros(len(rows), bool)]
    for ancestor in registry.list_cards()[0]:
        is_earlier = ancestor.created_at < card.created_at
        if is_earlier and ancestor.basis == "measured" and set(ancestor.sources) == file_names:
            with suppress(ArtifactError):
                ancestor_rows = registry.load_training_rows(ancestor.version)
                masks.append(find_duplicate_rows(registry.task, rows, ancestor_rows))
    return max(masks, key=np.count_nonzero)
