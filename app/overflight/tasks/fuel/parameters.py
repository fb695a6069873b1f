"""Everything that a fuel model's artifact holds."""

from dataclasses import dataclass
from typing import Literal

from overflight.aviation.performance.fuel_tables import FuelTables
from overflight.estimators.inference.error_scale import ErrorScaleParameters
from overflight.estimators.inference.jitl import JustInTimeParameters, LocalRvmParameters
from overflight.estimators.inference.random_effects import RandomEffectsParameters
from overflight.estimators.inference.rvm import RvmParameters
from overflight.estimators.inference.tree_ensemble import TreeEnsemble
from overflight.estimators.preprocessing import Standardizer
from overflight.schema.batch import Array


@dataclass(frozen=True)
class EncoderParameters:
    """The physics, and the names in the training rows. A name's code is its index."""

    tables: FuelTables
    types: tuple[str, ...]
    airframes: Array  # (types,): indices into `tables.types`
    airports: tuple[str, ...]
    route_keys: Array  # (routes,), sorted: each combines the codes of two airports
    airlines: tuple[str, ...]
    tails: tuple[str, ...]
    tail_airlines: Array  # (tails + 1,): airline codes. The last, for tail -1, is -1
    utc_offset_s: float  # for times that have no offset
    latest_time_s: float  # NaN if the rows have no times


@dataclass(frozen=True)
class TrainingCoverage:
    """What the training rows span. A request outside it gets a warning."""

    flight_counts: Array  # (types,)
    log_km_range: Array  # (2, types)
    field_ranges: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class FlightArchive:
    """Training flights for the response field `similar`, sorted by `sort_keys`."""

    sort_keys: Array  # (flights,)
    measures: Array  # (3, flights): distance, load and flight time, scaled
    codes: Array  # (3, flights): type, route and airline
    times_s: Array  # (flights,)
    airport_codes: Array  # (flights, 2)
    values: Array  # (flights, numeric fields of `similar`)


@dataclass(frozen=True)
class Hyperparameters:
    """A method selects those that it uses and that are None."""

    kernel_widths: dict[str, float] | None = None  # by input, in standard deviations
    neighbour_fraction: float | None = None  # of the rows, in a precomputed local model
    neighbour_count: int | None = None  # rows in a just-in-time fit
    member_weights: dict[str, float] | None = None
    unrouted_member_weights: dict[str, float] | None = None  # for flights with no known airports


@dataclass(frozen=True)
class EnsembleParameters:
    """The default method: see `components.ensemble`."""

    typical_time_ratios: Array  # by route code + 1
    effects: RandomEffectsParameters
    standardizer: Standardizer
    local_rvm: LocalRvmParameters | None  # None if none of its inputs varies
    residual_trees: TreeEnsemble
    level_trees: TreeEnsemble
    group_mean: RandomEffectsParameters
    group_keys: Array  # (groups + 1,), sorted: each combines a type and a route
    group_support: Array  # (groups + 1,), from 0 to 1
    log_physics_range: tuple[float, float]
    hyperparameters: Hyperparameters
    kind: Literal["ensemble"] = "ensemble"


@dataclass(frozen=True)
class StandaloneParameters:
    """One of the paper's methods: see `components.standalone_rvm`."""

    standardizer: Standardizer
    mean_log_fuel: float
    rvm: RvmParameters
    just_in_time: JustInTimeParameters | None
    times_s: Array | None  # of the rows in `just_in_time`, if they form a series
    hyperparameters: Hyperparameters
    kind: Literal["standalone"] = "standalone"


@dataclass(frozen=True)
class Submodel:
    regressor: EnsembleParameters | StandaloneParameters
    error_scale: ErrorScaleParameters | None = None  # None before calibration


@dataclass(frozen=True)
class FuelParameters:
    """A flight time changes what every other input means, so it has a separate submodel.

    The default model, whose `method` is "physics", has no submodels.
    """

    method: str
    encoder: EncoderParameters
    coverage: TrainingCoverage
    archive: FlightArchive
    untimed: Submodel | None = None
    timed: Submodel | None = None  # None if too few training flights have flight_time_min

    def get_submodel(self, is_timed: bool) -> Submodel | None:
        """Return the submodel for flights with, or without, flight_time_min."""
        return self.timed if is_timed and self.timed else self.untimed
