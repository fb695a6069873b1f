"""Everything that a rules artifact holds."""

from dataclasses import dataclass

from overflight.estimators.belief_network.structure import NetworkParameters

States = list[str | None]  # of one node; None is any other value, or a missing one


@dataclass(frozen=True)
class AssociationRule:
    """The fields are those of the response: see `schema.RULE`."""

    when: dict[str, str]
    band: str
    support: float
    confidence: float
    lift: float
    events: int


@dataclass(frozen=True)
class MetricParameters:
    rules: list[AssociationRule]  # by decreasing confidence
    seen_values: dict[str, list[str]]  # of each rule attribute, as the rules name them
    states: dict[str, States]  # of the network's features, then of its children
    network: NetworkParameters
    # Doc 29's level of each type minus the training fleet's: on arrival, on departure, and the mean
    type_shifts_db: dict[str, list[float]]


@dataclass(frozen=True)
class RulesParameters:
    default_metric: str
    utc_offset_s: float  # of the local time that gives the `hour` attribute
    thresholds: dict[str, float]  # the mining options
    metrics: dict[str, MetricParameters]
