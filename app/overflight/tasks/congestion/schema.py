"""The fields of a congestion request, response and training row, and the training options."""

from overflight.aviation.tracks.fields import SEGMENTS
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.tasks.congestion.methods import DEFAULT_METHOD, METHODS

INDICATORS = ("flow", "density", "saturation", "proximity")
LABELS = ("very_smooth", "smooth", "mild", "severe")
CAPACITY_BASES = DECLARED, ESTIMATED, ASSUMED = ("declared", "estimated", "assumed")

FLOW = FieldSpec(
    "flow",
    FieldType.NUMBER,
    "Aircraft that crossed the segment's midpoint in 15 minutes",
    unit="per 15 min",
    minimum=0,
    maximum=10_000,
    required=True,
    decimals=2,
    aliases=("traffic_flow", "volume", "traffic_volume", "crossings"),
)
DENSITY = FieldSpec(
    "density",
    FieldType.NUMBER,
    "Mean number of aircraft on the segment, for each 100 km of its length",
    minimum=0,
    maximum=10_000,
    required=True,
    decimals=4,
    aliases=("traffic_density",),
)
SATURATION = FieldSpec(
    "saturation",
    FieldType.NUMBER,
    "Flow divided by capacity. It may be omitted if capacity is given, or known for the segment",
    minimum=0,
    maximum=1000,
    decimals=4,
    aliases=("traffic_saturation", "utilisation", "utilization", "load"),
    typical_range=(0, 10),  # above that, the column holds percentages
    header_pattern=r"satur|utili[sz]|load.?factor|v.?/.?c",
)
PROXIMITY = FieldSpec(
    "proximity",
    FieldType.NUMBER,
    "How close together aircraft flew: 0 when far apart, 0.18 for a pair at minimum separation",
    minimum=0,
    maximum=1000,
    required=True,
    decimals=6,
    aliases=("traffic_proximity", "approach_rate", "approaching_rate"),
)
SEGMENT = FieldSpec(
    "segment",
    FieldType.TEXT,
    "The segment's name",
    aliases=("segment_id", "route_segment", "airway"),
)
TIME = FieldSpec(
    "time", FieldType.TIME, "The interval's start", aliases=("interval", "timestamp", "start")
)
CAPACITY = SEGMENTS.by_name["capacity"]
CAPACITY_BASIS = FieldSpec(
    "capacity_basis",
    FieldType.CHOICE,
    "The source of the capacity used for saturation. Training uses only declared capacities",
    choices=CAPACITY_BASES,
)

REQUEST = Schema(
    (FLOW, DENSITY, SATURATION, PROXIMITY, SEGMENT, CAPACITY),
    decisive_groups=(("saturation", "capacity"),),
)
TRAINING = Schema(
    (SEGMENT, TIME, FLOW, DENSITY, SATURATION, PROXIMITY, CAPACITY, CAPACITY_BASIS),
    decisive_groups=(("capacity", "saturation"),),
)

LEVEL = FieldSpec(
    "level",
    FieldType.INTEGER,
    "Congestion, relative to the training traffic",
    minimum=1,
    maximum=len(LABELS),
)
LABEL = FieldSpec("label", FieldType.CHOICE, "The level's name", choices=LABELS)
PROBABILITIES = FieldSpec(
    "probabilities", FieldType.SHARES, "The probability of each level", choices=LABELS, decimals=6
)
RESPONSE = (LEVEL, LABEL, PROBABILITIES)

METHOD = FieldSpec(
    "method",
    FieldType.CHOICE,
    ". ".join(f"{name}: {method.summary}" for name, method in METHODS.items()),
    choices=tuple(METHODS),
    default=DEFAULT_METHOD,
)
