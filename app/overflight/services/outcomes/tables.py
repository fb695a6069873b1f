"""A table of outcomes: its fields, how it is read, and the check of its units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from overflight.formats.options import PAIR_OPTIONS, parse_read_options
from overflight.formats.plausibility import check_domain_evidence
from overflight.formats.table import ColumnMapping, Table, UnitSource
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError, TooLargeError
from overflight.services.scored_files import ROW_COLUMN, reject_predictions_as_targets
from overflight.storage.outcomes import MAX_ROW_INDEX
from overflight.tasks.base import Task
from overflight.tasks.registry import TASKS

Options = Mapping[str, Any]  # read options, as `parse_read_options` takes them
TableReader = Callable[[Schema, Options], Table]

ID_FIELD = FieldSpec(
    "id", FieldType.TEXT, "The prediction's id.", required=True, aliases=("prediction_id",)
)
ROW_FIELD = FieldSpec(
    ROW_COLUMN,
    FieldType.INTEGER,
    "The row of a batch, counted from 0.",
    minimum=0,
    maximum=MAX_ROW_INDEX,
)


@cache
def get_measurement_fields(task: Task[Any]) -> tuple[FieldSpec, ...]:
    return tuple(replace(f, required=False) for f in (task.outcome.fields if task.outcome else ()))


@cache
def get_request_fields(task: Task[Any]) -> tuple[FieldSpec, ...]:
    """Return the fields that an outcome may repeat from its request. They are only compared."""
    if task.outcome is None:
        return ()
    measurements = {field.name for field in task.outcome.fields}
    description = "Not stored. If it contradicts the request, the outcome is rejected."
    return tuple(
        replace(
            field,
            description=description,
            required=False,
            minimum=None,
            maximum=None,
            typical_range=None,
        )
        for field in task.training.fields
        if field.name not in measurements
    )


_FIELDS_OF_ANY_TASK = {
    field.name: field
    for get_fields in (get_measurement_fields, get_request_fields)
    for task in TASKS.values()
    for field in get_fields(task)
}
RECORD_OUTCOMES_SCHEMA = Schema((ROW_FIELD, *_FIELDS_OF_ANY_TASK.values()))
OUTCOMES_SCHEMA = Schema((ID_FIELD, *RECORD_OUTCOMES_SCHEMA.fields))


def read_fields(read_table: TableReader, options: Options, fields: Sequence[FieldSpec]) -> Table:
    """Read `fields`, without the options that concern the other fields of `OUTCOMES_SCHEMA`."""
    ignored_names = OUTCOMES_SCHEMA.by_name.keys() - {field.name for field in fields}
    pairs = {
        name: [
            text for text in options[name] if text.partition("=")[0].strip() not in ignored_names
        ]
        for name in PAIR_OPTIONS
        if options.get(name)
    }
    return read_table(Schema(tuple(fields)), {**options, **pairs})


def read_outcome_table(
    read_table: TableReader, options: Options, task: Task[Any], address_fields: Sequence[FieldSpec]
) -> Table:
    """Read `task`'s measurements, and each request column that can be read unambiguously."""
    fields = (*address_fields, *get_measurement_fields(task))
    request_fields, mapped_columns = get_request_fields(task), parse_read_options(options).columns
    try:
        table = read_fields(read_table, options, (*fields, *request_fields))
    except TooLargeError:
        raise
    except InputError:
        table = read_fields(read_table, options, fields)
        for field in request_fields:
            try:
                extended = read_fields(read_table, options, (*fields, field))
            except InputError:
                if mapped_columns.get(field.name):
                    raise
                continue
            if len(extended.rows) == len(table.rows):
                table = replace(table, rows=extended.rows.replace(**table.rows.columns))
    reject_predictions_as_targets(task.response, table, mapped_columns)
    names = {field.name for field in request_fields}
    return replace(
        table, row_errors=[error for error in table.row_errors if error.field not in names]
    )


def check_measurement_units(
    task: Task[Any], rows: RecordBatch, table: Table, options: Options
) -> None:
    """Raise InputError if the measurements in `rows` fit their requests only in another unit.

    `rows` are the stored requests, joined to the measurements of `table`.
    """
    names = [field.name for field in get_measurement_fields(task)]
    if table.mappings:
        mappings = [mapping for mapping in table.mappings if mapping.field in names]
    else:  # JSON, whose keys state the unit unless `column` confirms it
        confirmed = parse_read_options(options).columns
        names = [name for name in names if name not in confirmed]
        mappings = [ColumnMapping(name, name, unit_source=UnitSource.FIELD_NAME) for name in names]
    check_domain_evidence(task.training, rows, mappings, can_convert=bool(table.mappings))
