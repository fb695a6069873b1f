"""The fields of a noise request and of a measured event."""

import numpy as np

from overflight.aviation.acoustics import anp
from overflight.aviation.acoustics.plausibility import UNIT_EVIDENCE, find_level_outliers
from overflight.aviation.acoustics.single_event import MAX_DISTANCE_M
from overflight.errors import Message
from overflight.schema.batch import Mask, RecordBatch
from overflight.schema.fields import (
    CrossFieldConstraint,
    FieldSpec,
    FieldType,
    RequiredGroups,
    Schema,
)

OPERATIONS, METRICS = anp.OPERATIONS, anp.METRICS
# Directly overhead, a height and a distance that were rounded separately can cross by this much.
ROUNDING_M = 0.5
# Single letters other than A and D are ambiguous: T may be a take-off or a touch-and-go.
_ARRIVAL_WORDS = (
    "a, arr, arriv, arrive, arrivals, arriving, approach, app, inbound, landing, landings, land, "
    "ldg, lnd, landung, landungen, anflug, ankunft, aankomst, nadering, arrivée, arrivee, "
    "atterrissage, llegada, aterrizaje, arribo, arrivo, atterraggio, chegada, pouso, aterragem, "
    "aterrissagem, ankomst, landning, lasku, lądowanie, przylot, přílet, přistání, iniş, посадка, "
    "прилет, прилёт, 着陸, 到着, 降落, 到达, 进港, 착륙, 도착"
)
_DEPARTURE_WORDS = (
    "d, dep, dept, depart, departures, departing, outbound, takeoff, takeoffs, take-off, take off, "
    "t/o, tko, tkof, start, starts, abflug, vertrek, départ, décollage, decollage, salida, "
    "despegue, partenza, decollo, partida, decolagem, descolagem, avgang, afgang, avgång, "
    "lentoonlähtö, odlot, wylot, odlet, vzlet, kalk\u0131ş, взлет, взлёт, вылет, 離陸, 出発, "
    "起飞, 离港, 이륙, 출발"
)

AIRCRAFT_TYPE = FieldSpec(
    "aircraft_type",
    FieldType.CODE,
    "ICAO type designator, such as B738.",
    required=True,
    aliases=("fis aircraft type", "icao type", "typecode", "ac type", "actype", "aircraft", "type"),
    placeholders=("UNK", "UNKN"),
)
OPERATION = FieldSpec(
    "operation",
    FieldType.CHOICE,
    "Whether the flight lands or takes off.",
    choices=OPERATIONS,
    required=True,
    aliases=("operation type", "op type", "op", "direction", "arr/dep", "a/d", "movement"),
    spellings=dict.fromkeys(_ARRIVAL_WORDS.split(", "), "arrival")
    | dict.fromkeys(_DEPARTURE_WORDS.split(", "), "departure"),
)
DISTANCE = FieldSpec(
    "distance_m",
    FieldType.NUMBER,
    "Slant distance from the monitor to the aircraft at its closest approach.",
    unit="m",
    minimum=1,
    maximum=MAX_DISTANCE_M,
    aliases=(
        *("slant distance", "slant range", "distance", "pca distance", "cpa distance"),
        *("schrägentfernung", "schrägabstand", "abstand"),
    ),
    feet_beside_knots=True,
    typical_range=(30, 15_000),
)
HEIGHT = FieldSpec(
    "height_m",
    FieldType.NUMBER,
    "Height of the aircraft above the monitor at its closest approach.",
    unit="m",
    minimum=0,
    maximum=20_000,
    aliases=("height", "pca height", "cpa height", "height agl", "höhe"),
    feet_beside_knots=True,
)
MONITOR = FieldSpec(
    "monitor",
    FieldType.TEXT,
    "Name of the noise monitor.",
    aliases=("nmt", "nmt id", "monitor id", "station", "site", "location", "terminal"),
)
SPEED = FieldSpec(
    "speed_mps",
    FieldType.NUMBER,
    "Ground speed at the closest approach.",
    unit="m/s",
    minimum=0,
    maximum=350,
    aliases=("ground speed", "groundspeed", "speed"),
    typical_range=(20, 140),
)
WIND_SPEED = FieldSpec(
    "wind_speed_mps",
    FieldType.NUMBER,
    "Wind speed on the ground.",
    unit="m/s",
    minimum=0,
    maximum=75,
    aliases=("wind speed", "windspeed"),
)
WIND_DIRECTION = FieldSpec(
    "wind_direction_deg",
    FieldType.NUMBER,
    "Where the wind comes from, clockwise from north.",
    unit="deg",
    minimum=0,
    maximum=360,
    aliases=("wind direction", "wind dir"),
)
TEMPERATURE = FieldSpec(
    "temperature_c",
    FieldType.NUMBER,
    "Air temperature on the ground.",
    unit="degC",
    minimum=-70,
    maximum=60,
    aliases=("temperature", "air temperature", "temp"),
    typical_range=(-45, 45),
)
RAIN = FieldSpec("rain", FieldType.FLAG, "Whether it is raining.", aliases=("raining", "rainfall"))
RUNWAY = FieldSpec("runway", FieldType.CODE, "The runway in use.", aliases=("rwy",))
ROUTE = FieldSpec(
    "route",
    FieldType.CODE,
    "The departure or arrival route, such as POVEL3S.",
    aliases=("sid/star", "departure route", "flight route", "flugroute", "abflugroute"),
)
MTOW = FieldSpec(
    "mtow_kg",
    FieldType.NUMBER,
    "The aircraft's maximum take-off weight.",
    unit="kg",
    minimum=100,
    maximum=700_000,
    aliases=("mtow", "mtom", "maximum takeoff weight", "maximum takeoff mass"),
    missing_values=(0,),
)
AIRLINE = FieldSpec(
    "airline",
    FieldType.CODE,
    "The operator's code.",
    aliases=("operator", "carrier", "airline code"),
)
TIME = FieldSpec(
    "time",
    FieldType.TIME,
    "When the event is at its loudest.",
    aliases=("event max time", "event time", "max time", "timestamp", "datetime", "date time"),
)
METRIC = FieldSpec(
    "metric", FieldType.CHOICE, "The noise metric to predict.", choices=METRICS, default="epnl"
)


def build_level_pattern(pattern: str) -> str:
    """Return a `header_pattern` for `pattern` that excludes levels other than the event level."""
    excluded = (
        "predict|model|calc|estimat|lower|upper|thresh|trigger|limit|background|ambient|residual"
        "|correction|time|duration|flight.?level|(?<![a-z])(?:wind|speed|temp|humid|altitude)"
    )
    return f"^(?!.*(?:{excluded})).*(?:{pattern})"


def _build_level_field(name: str, description: str, pattern: str, aliases: str) -> FieldSpec:
    return FieldSpec(
        name,
        FieldType.NUMBER,
        description,
        unit="dB",
        minimum=20,
        maximum=160,
        aliases=tuple(aliases.split(", ")),
        missing_values=(0,),
        header_pattern=build_level_pattern(pattern),
    )


EPNL = _build_level_field(
    "epnl_db",
    "Measured effective perceived noise level.",
    r"epn|effective.?perceived",
    "epnl, epnl oaci, effective perceived noise level, lepn, epndb",
)
SEL = _build_level_field(
    "sel_db",
    "Measured sound exposure level.",
    r"(?<![a-z])(?:a?sel|senel|l[ _]?p?a[ex])a?(?![a-z])|(?-i:(?<=[a-z])SEL|SEL(?=[A-Z][a-z]))"
    r"|expos|ereignispegel",
    "sel, lae, lax, sound exposure level, a-weighted sound exposure level, "
    "single event noise exposure level, senel, single event level, asel, sela, event sel, "
    "measured sel, schallexpositionspegel, einzelereignispegel",
)
LAMAX = _build_level_field(
    "lamax_db",
    "Measured maximum A-weighted level.",
    r"(?<![a-z])lp?a?[sf]?[^a-z]?ma?x|(?<![a-z])l[ _]?a(?:eq|[ _][sf]?)[^a-z]?ma?x"
    r"|max.*(?:level|pegel|noise|db)|(?:level|pegel|noise).*max",
    "lamax, lasmax, lmax, leq max 1sec, maximum sound level, maximum a-weighted sound level, "
    "maximum a-weighted level, maximum noise level, maximum level, max level, lpasmax, "
    "measured lamax, maximalpegel",
)
LEVELS = (EPNL, SEL, LAMAX)  # in the order of METRICS
DECISIVE_LEVELS = tuple((level.name,) for level in LEVELS)

INPUTS = (
    AIRCRAFT_TYPE,
    OPERATION,
    DISTANCE,
    HEIGHT,
    MONITOR,
    SPEED,
    WIND_SPEED,
    WIND_DIRECTION,
    TEMPERATURE,
    RAIN,
    RUNWAY,
    AIRLINE,
    TIME,
    ROUTE,
    MTOW,
)


def _find_excess_heights(rows: RecordBatch) -> Mask:
    return np.greater(rows[HEIGHT.name], rows[DISTANCE.name] + ROUNDING_M)


GEOMETRY_OR_MONITOR = RequiredGroups(((DISTANCE.name, HEIGHT.name), (MONITOR.name,)))
ANY_LEVEL = RequiredGroups(tuple((level.name,) for level in LEVELS))
HEIGHT_WITHIN_DISTANCE = CrossFieldConstraint(
    HEIGHT.name,
    Message("height_above_distance", "must not exceed distance_m, which is the slant distance"),
    _find_excess_heights,
)

REQUEST = Schema(
    (*INPUTS, METRIC), (GEOMETRY_OR_MONITOR,), (HEIGHT_WITHIN_DISTANCE,), UNIT_EVIDENCE
)
TRAINING = Schema(
    (*INPUTS, *LEVELS),
    (GEOMETRY_OR_MONITOR, ANY_LEVEL),
    (HEIGHT_WITHIN_DISTANCE,),
    unit_evidence=UNIT_EVIDENCE,
    find_outliers=find_level_outliers,
    decisive_groups=DECISIVE_LEVELS,
    group_keys=(MONITOR.name,),
)
