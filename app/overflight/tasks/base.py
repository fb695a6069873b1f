"""What a task declares. The services, the API and the CLI know tasks only through these types."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar
from zoneinfo import ZoneInfo

import numpy as np

from overflight.errors import Message
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.reporting.sections import Section
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import RowError
from overflight.tasks.splitting import split_by_time

T = TypeVar("T")
H = TypeVar("H")
P = TypeVar("P")
Basis = Literal["measured", "physics", "simulated"]


class ProgressReporter(Protocol):
    """Iterates over `steps`, and may show a progress bar meanwhile."""

    def __call__(self, steps: Sequence[T], label: str, /) -> Iterable[T]: ...


def skip_progress(steps: Sequence[T], label: str, /) -> Iterable[T]:
    return steps


@dataclass(frozen=True)
class TrainingContext:
    """The settings of one training run."""

    options: Mapping[str, Any]  # a value for each of `Task.options`
    seed: int = 0
    progress: ProgressReporter = skip_progress
    zone: ZoneInfo | None = None  # the local zone: --local-timezone, else --timezone


@dataclass(frozen=True)
class Prediction:
    # An unrounded column for each response field that is not private. A list of plain items is a
    # `ListColumn`, with its times as text, and whatever nests deeper is a `DictionaryColumn`.
    columns: Mapping[str, Any]
    warnings: Mapping[Message, Mask] = field(default_factory=dict)  # the rows that each applies to
    # The private fields' columns. They show training rows and cost time, so they are computed
    # only for single requests, and may hold any JSON values.
    private: Callable[[], Mapping[str, Any]] = dict

    @staticmethod
    def merge(parts: Sequence[tuple[Array, "Prediction"]]) -> "Prediction":
        """Return `parts` as one, without private fields. Each has its ascending row indices."""
        if len(parts) == 1:
            return parts[0][1]
        order = np.concatenate([indices for indices, _ in parts]).argsort(kind="stable")
        warnings: dict[Message, Mask] = defaultdict(lambda: np.zeros(len(order), bool))
        for indices, part in parts:
            for warning, mask in part.warnings.items():
                warnings[warning][indices] = mask
        rows = RecordBatch.concat([RecordBatch(dict(part.columns)) for _, part in parts])
        return Prediction(rows.take(order).columns, dict(warnings))


class Model(Protocol):
    """Loaded parameters. It is shared between threads, and rows are predicted independently."""

    def validate_requests(self, rows: RecordBatch) -> list[RowError]:
        """Return an error for each valid row that it cannot predict, such as an unknown type."""

    def predict(self, rows: RecordBatch) -> Prediction:
        """Return the predictions of one or more rows that `validate_requests` has accepted."""

    def describe(self) -> dict[str, Any]:
        """Return metadata as JSON values: the method, the hyperparameters and the known names."""


M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on rows with measurements."""

    row_count: int  # how many were scored
    scores: dict[str, dict[str, float]]  # "model", then each baseline -> measure -> value
    # Each row's loss, NaN where it was not scored. Two models are compared by the mean over the
    # rows that both scored. None where models cannot be compared, having no common truth.
    losses: Array | None = None
    target: str = ""  # what was predicted, if models differ in that: then their losses do too


Json = Mapping[str, Any]


class PredictionError(NamedTuple):
    """The difference between a prediction and the later measurement."""

    error: float  # predicted minus measured, in `OutcomeSpec.unit`
    margin: float | None = None  # how far the 90 % interval reached on the measurement's side


class Tolerance(NamedTuple):
    absolute: float  # in the field's unit, or in seconds for a time
    relative: float = 0  # added to `absolute`, as a fraction of the value


@dataclass(frozen=True)
class OutcomeSpec:
    """What can be measured after a prediction. Its functions take JSON objects."""

    fields: tuple[FieldSpec, ...]  # under the training columns' names
    unit: str
    # (request, response, measurement) -> the error, or None if another quantity was measured
    compute_error: Callable[[Json, Json, Json], PredictionError | None]
    # (request, response) -> the training row that the measurement completes
    build_training_row: Callable[[Json, Json], Json] = lambda request, response: request
    # (request, response) -> the monitor's earlier levels, if the request holds them. They are
    # training rows too, with the columns time, `UTC_OFFSET` and level_db, in time order.
    extract_readings: Callable[[Json, Json], RecordBatch] | None = None
    # The request fields that may hold a plan, and how far the actual value may be from it.
    plan_tolerances: Mapping[str, Tolerance] = field(default_factory=dict)


def compute_interval_error(
    predicted: float, lower: float, upper: float, measured: float, per: float = 1
) -> PredictionError:
    """Return the error of `predicted` and its interval's half-width, both divided by `per`."""
    margin = upper - predicted if measured > predicted else predicted - lower
    return PredictionError((predicted - measured) / per, margin / per)


class Fold(NamedTuple):
    """One split of the training rows. The validation rows are later than the train rows."""

    train: RecordBatch
    validation: RecordBatch


@dataclass(frozen=True)
class HeldOut(Generic[P]):
    """A calibrated model, and test rows that it was not fitted to."""

    parameters: P
    rows: RecordBatch


@dataclass(frozen=True)
class Trainer(Generic[H, P]):
    """The steps of training, for hyperparameters `H` and fitted parameters `P`.

    `tasks.training` calls them and makes every split. A step raises InputError for too few rows.
    """

    # (train rows, their folds) -> hyperparameters, which may keep the out-of-fold errors
    select_hyperparameters: Callable[[RecordBatch, Sequence[Fold], TrainingContext], H]
    fit_parameters: Callable[[RecordBatch, H, TrainingContext], P]
    # The last argument is None for the model that is scored, and its test rows for the stored one.
    calibrate_intervals: Callable[[P, H, HeldOut[P] | None], P] = lambda parameters, *_: parameters
    # train rows -> the train and validation indices of each fold
    split_folds: Callable[[RecordBatch], Sequence[tuple[Array, Array]]] = lambda rows: ()


@dataclass(frozen=True)
class ValidationResult:
    """A model fitted to the train rows, and its scores on the later test rows."""

    parameters: Any  # of `Task.parameters_type`
    train_rows: RecordBatch
    test_rows: RecordBatch
    evaluation: Evaluation


@dataclass(frozen=True)
class TrainingResult:
    parameters: Any  # of `Task.parameters_type`, fitted to all `rows`
    basis: Basis
    options: Mapping[str, Any]
    seed: int
    rows: RecordBatch
    excluded: Sequence[RowError] = ()  # indexed as in the input table
    validation: ValidationResult | None = None  # None for a model from physics alone
    timezone: str | None = None


COUNT = FieldSpec(
    "count",
    FieldType.NUMBER,
    "How many movements or flights the row stands for. It may be a fraction.",
    minimum=0,
    maximum=10_000_000,
    default=1.0,
    aliases=("movements", "flights", "number of flights", "number of movements"),
    header_pattern=(
        r"^(?!.*(?:pax|passenger|seat|engine|crew|bag|sample|point|hz|band))"
        r".*(?:(?<!ac)(?<!dis)(?<!en)count(?![ry]|er|down)|movements|flights|frequency|operations"
        r"|departures|sectors|cycles|anzahl|bewegungen)"
    ),
)


@dataclass(frozen=True)
class OperationInput:
    """A table that an operation reads. The first is the command's argument, the rest options."""

    name: str
    description: str
    schema: Schema
    required: bool = True
    # For files that are more than a table, such as tracks. None means `loader.load_table`.
    read: Callable[[Sequence[InputFile], ReadOptions], Table] | None = None
    # Whether the operation excludes and reports invalid rows. If not, one of them fails the call.
    tolerant: bool = False
    # Whether it is read in chunks, and its work can be distributed on a cluster.
    chunked: bool = False
    generate_sample: Callable[[], RecordBatch] | None = None  # simulated rows, enough for a picture


@dataclass(frozen=True)
class OperationContext(Generic[M]):
    tables: Mapping[str, Table]  # the inputs that were given
    options: Mapping[str, Any]  # a value for each of `Operation.options`
    load_model: Callable[[], M]  # loads the task's model: call it only if it is needed
    zone: ZoneInfo | None = None  # the option local_timezone, or else timezone
    progress: ProgressReporter = skip_progress
    local_zone: ZoneInfo | None = None  # local_timezone alone: it overrides the airport's zone


@dataclass(frozen=True)
class OperationResult:
    # JSON values, and Polars frames for tables. The first frame is what `--out FILE` holds.
    body: Mapping[str, Any]
    warnings: Sequence[Message] = ()
    # One for each of `Operation.formats`, rendered only when it is requested.
    documents: Mapping[str, Callable[[], str]] = field(default_factory=dict)
    # Polars frames that stand for the body's nested values of the same names, outside JSON.
    flattened: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Operation(Generic[M]):
    command: str
    path: str  # POST, and kept in the history, if there are inputs; else GET
    summary: str
    run: Callable[[OperationContext[M]], OperationResult]
    inputs: tuple[OperationInput, ...] = ()
    options: tuple[FieldSpec, ...] = ()
    formats: tuple[str, ...] = ()  # besides tables and JSON: "svg", "geojson", "html"
    needs_zone: bool = False
    # Inputs (lists of JSON objects), options and `timezone` that work with the default model.
    build_example: Callable[[], Mapping[str, Any]] = dict

    @property
    def chunked(self) -> bool:
        return any(table.chunked for table in self.inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Generic[M]):
    name: str
    summary: str
    request: Schema
    response: tuple[FieldSpec, ...]
    example: Mapping[str, Any]  # a request that the default model accepts
    training: Schema
    trainer: Trainer[Any, Any]
    parameters_type: Any  # the frozen dataclass that `trainer` returns and an artifact holds
    load_model: Callable[[Any], M]  # from an instance of `parameters_type`
    # (model, rows with measurements, rows to fit the baselines to or None) -> scores
    evaluate_model: Callable[[M, RecordBatch, RecordBatch | None], Evaluation]
    generate_training_rows: Callable[[int], RecordBatch]  # simulated, from a seed
    # The default model, from physics alone. Without it, that is trained on the simulated rows.
    build_physics_parameters: Callable[[TrainingContext], Any] | None = None
    # (valid rows, training options) -> the errors of those that must be excluded
    find_invalid_training_rows: Callable[[RecordBatch, Mapping[str, Any]], list[RowError]] = (
        lambda rows, options: []
    )
    # rows -> the indices of the train rows and of the later test rows
    split: Callable[[RecordBatch], tuple[Array, Array]] = split_by_time
    options: tuple[FieldSpec, ...] = ()  # of training
    refit_on_upgrade: bool = False  # a version of an older artifact format is trained again
    outcome: OutcomeSpec | None = None
    operations: tuple[Operation[M], ...] = ()
    # Its sections of the training report. It is not called if no test row could be scored.
    build_report_sections: Callable[["Task[M]", TrainingResult], Sequence[Section]] = (
        lambda task, result: ()
    )
