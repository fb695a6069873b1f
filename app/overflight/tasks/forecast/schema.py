"""The request, response, training and option fields of the forecast task."""

from dataclasses import replace

from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.tasks.forecast.cleaning import find_implausible_rows
from overflight.tasks.forecast.config import DEFAULT_MONITOR, MAX_LEVEL_DB, MIN_LEVEL_DB
from overflight.tasks.forecast.methods import DEFAULT_METHOD, METHODS

MONITOR = FieldSpec(
    "monitor",
    FieldType.TEXT,
    "The noise monitor's name.",
    required=True,
    aliases=("nmt", "nmt id", "monitor id", "station", "station id", "site", "sensor", "location"),
)
TIME = FieldSpec(
    "time",
    FieldType.TIME,
    "When the interval starts. A time with no zone is on the monitor's local clock.",
    required=True,
    aliases=("datetime", "date time", "timestamp", "start time", "start"),
)
LEVEL = FieldSpec(
    "level_db",
    FieldType.NUMBER,
    "The equivalent continuous level over the interval.",
    unit="dB",
    aliases=("laeq_dt", "laeq", "leq", "leq db a", "leqa", "level", "spl", "dba", "db", "value"),
)

REQUEST = Schema(
    (
        MONITOR,
        FieldSpec(
            "readings",
            FieldType.LIST,
            "The monitor's latest levels, in any order and at the model's step or a finer one."
            " Eighteen steps are enough, and up to a week is used. A null or out-of-range level"
            " is a gap.",
            items=(TIME, LEVEL),
            minimum=1,
            required=True,
        ),
        FieldSpec(
            "horizon",
            FieldType.INTEGER,
            "How many of the model's steps to forecast, up to one day.",
            minimum=1,
            maximum=1440,
            default=1,
        ),
    )
)

_EXAMPLE_DB = (66, 68, 67, 69, 70, 68, 71, 70, 69, 71, 70, 72, 70, 69, 71, 70, 68, 70)
EXAMPLE = {
    "monitor": "NMT1",
    "readings": [
        {"time": f"2025-03-13T{6 + step // 6:02}:{step % 6}0:00Z", "level_db": level_db}
        for step, level_db in enumerate(_EXAMPLE_DB)
    ],
    "horizon": 3,
}

RESPONSE = (
    FieldSpec(
        "steps",
        FieldType.LIST,
        "The intervals after the latest reading, on that reading's clock.",
        items=(
            FieldSpec("time", FieldType.TIME, "When the interval starts."),
            FieldSpec("level_db", FieldType.NUMBER, "The forecast level.", unit="dB", decimals=2),
            FieldSpec("lower_db", FieldType.NUMBER, "Lower 90 % bound.", unit="dB", decimals=2),
            FieldSpec("upper_db", FieldType.NUMBER, "Upper 90 % bound.", unit="dB", decimals=2),
        ),
    ),
)

TRAINING = Schema(
    (
        replace(
            MONITOR,
            description=f"The noise monitor's name. By default '{DEFAULT_MONITOR}'.",
            required=False,
        ),
        TIME,
        replace(LEVEL, minimum=MIN_LEVEL_DB, maximum=MAX_LEVEL_DB, required=True),
    ),
    find_outliers=find_implausible_rows,
    group_keys=(MONITOR.name,),
)

OPTIONS = (
    FieldSpec(
        "step",
        FieldType.TEXT,
        "The length of a forecast step, from 1min to 1h; a bare number is minutes."
        " By default 10min, or the log's own step if that is longer.",
    ),
    FieldSpec(
        "method",
        FieldType.CHOICE,
        "blend is cluster-then-SVR with a weekly profile and a linear forecast. cluster-svr is"
        " the paper's method as published, and svr is its baseline without clustering.",
        choices=tuple(METHODS),
        default=DEFAULT_METHOD,
    ),
)
