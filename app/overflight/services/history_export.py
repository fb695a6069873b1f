"""Exports the history as a table, in frames of bounded size."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl
from pydantic_core import to_json

from overflight.formats.json_codec import parse_json
from overflight.formats.writers import save_table
from overflight.schema.fields import FieldSpec, FieldType
from overflight.storage.history import HistoryFilter, HistoryRecord, HistoryRepository
from overflight.storage.outcomes import OutcomeRepository
from overflight.storage.record_contents import format_chunk, split_record
from overflight.storage.record_ids import compute_id_bound, get_record_time
from overflight.tasks.registry import TASKS

PAGE_ROWS = 10_000
MAX_FRAME_BYTES = 2 << 20  # of the JSON columns
_MAX_SCALAR_BYTES = 4096
_JSON_COLUMNS = ("request", "answer", "outcome")
_SUMMARY_SCHEMA: dict[str, Any] = {
    "id": pl.String,
    "row": pl.Int64,
    "time": pl.Datetime("us", "UTC"),
    **dict.fromkeys(("task", "version", "kind", "caller", "request_id"), pl.String),
}
_NESTED_TYPES = (FieldType.LIST, FieldType.SHARES, FieldType.OBJECT)


class _ExportRow(NamedTuple):
    summary: tuple[Any, ...]  # as in `_SUMMARY_SCHEMA`
    request: bytes
    answer: bytes
    outcome: bytes | None
    basis: str | None


class HistoryExporter:
    """Writes one line for each request row of the records that match `filters`."""

    def __init__(self, history: HistoryRepository, filters: HistoryFilter) -> None:
        self.history = history
        # It ends at the present time: behind a busy server it would never catch up.
        end_times = filter(None, (filters.until, datetime.now(UTC)))
        self.filters = replace(filters, until=min(end_times, key=compute_id_bound))

    def save(self, path: Path) -> None:
        save_table(self._build_frames(self._read_pages()), path)

    def save_page(self, after: str, path: Path) -> str | None:
        """Write the next records after the id `after`. Return the last id, or None at the end."""
        records = self.history.list_oldest(self.filters, after, PAGE_ROWS)
        save_table(self._build_frames([records]), path)
        return records[-1].id if records else None

    def _read_pages(self) -> Iterator[list[HistoryRecord]]:
        after = ""
        while records := self.history.list_oldest(self.filters, after, PAGE_ROWS):
            yield records
            after = records[-1].id

    def _build_frames(self, pages: Iterable[list[HistoryRecord]]) -> Iterator[pl.DataFrame]:
        rows: list[_ExportRow] = []
        size = 0
        for records in pages:
            for row in self._read_rows(records):
                if size >= MAX_FRAME_BYTES:
                    yield self._build_frame(rows)
                    rows, size = [], 0
                rows.append(row)
                size += len(row.request) + len(row.answer)
        yield self._build_frame(rows)

    def _read_rows(self, records: list[HistoryRecord]) -> Iterator[_ExportRow]:
        load_measurements = OutcomeRepository(self.history.database).load_measurements
        single_measurements = load_measurements([r.id for r in records if r.kind != "batch"])
        for record in records:
            summary = (get_record_time(record.id), record.task, record.version, record.kind)
            for chunk in split_record(self.history, record):
                measurements = single_measurements
                if record.kind == "batch":
                    measurements = load_measurements([record.id], chunk.rows)
                outcomes = measurements.get(record.id, {})
                for row, texts in enumerate(format_chunk(record, chunk), chunk.rows.start):
                    values = (record.id, row, *summary, record.caller, record.request_id)
                    outcome = to_json(outcomes[row]) if row in outcomes else None
                    yield _ExportRow(values, *texts, outcome, chunk.basis)

    def _build_frame(self, rows: list[_ExportRow]) -> pl.DataFrame:
        columns = [*pl.DataFrame([row.summary for row in rows], _SUMMARY_SCHEMA, orient="row")]
        texts = {name: [getattr(row, name) for row in rows] for name in _JSON_COLUMNS}
        if self.filters.task:
            task = TASKS[self.filters.task]
            groups = task.request.fields, task.response, task.outcome.fields if task.outcome else ()
            for name, fields in zip(_JSON_COLUMNS, groups, strict=True):
                objects = list(map(_parse_scalars, texts[name]))
                scalar_fields = (field for field in fields if field.field_type not in _NESTED_TYPES)
                columns += [_build_column(name, field, objects) for field in scalar_fields]
        columns += [pl.Series(name, texts[name], pl.Binary).cast(pl.String) for name in texts]
        columns.append(pl.Series("basis", [row.basis for row in rows], pl.String))
        return pl.DataFrame(columns)


def _parse_scalars(text: bytes | None) -> Any:
    """Parse a row's JSON without its long lists, whose objects would take ten times their size."""
    if text is None or len(text) <= _MAX_SCALAR_BYTES:
        return text and parse_json(text)
    members = parse_json(text, dict[str, msgspec.Raw])
    if not isinstance(members, dict):
        return None
    return {
        name: parse_json(bytes(value)) if isinstance(value, msgspec.Raw) else value
        for name, value in members.items()
        if not isinstance(value, msgspec.Raw) or len(value) <= _MAX_SCALAR_BYTES
    }


def _build_column(prefix: str, field: FieldSpec, objects: list[Any]) -> pl.Series:
    """A value of the wrong type, in a row that was not scored, is only in the JSON column."""
    values: list[Any] = [
        item.get(field.name) if isinstance(item, dict) else None for item in objects
    ]
    name = f"{prefix}_{field.name}"
    if field.field_type in (FieldType.NUMBER, FieldType.INTEGER):
        numbers = [float(v) if type(v) in (int, float) and abs(v) < 1e300 else None for v in values]
        return pl.Series(name, numbers, pl.Float64)
    type_, dtype = (bool, pl.Boolean) if field.field_type is FieldType.FLAG else (str, pl.String)
    return pl.Series(name, [value if type(value) is type_ else None for value in values], dtype)
