"""The inputs and options of `exposure` and `what-if`, and simulated examples of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from overflight.aviation.acoustics import fields as noise
from overflight.aviation.acoustics.indicators import PERIOD_OPTIONS
from overflight.aviation.acoustics.simulation import START_S, generate_training_rows
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.timestamps import DAY_S
from overflight.tasks.base import COUNT, OperationInput

_COUNT = replace(
    COUNT,
    aliases=(*COUNT.aliases, "movement count", "flight count", "number of events", "operations"),
    header_pattern=(
        r"^(?!.*(?:engine|sample|passenger|pax|seat|message|satellite|complain))"
        r".*(?:(?<!ac)(?<!dis)counts?|movements|flights|operations|departures|arrivals|events"
        r"|quantity|anzahl|bewegungen|aantal|mouvements|movimientos|vuelos"
        r"|(?<![a-z])(?:ops|qty|mvts|mvmts|atms))"
        # The word ends here, as in FlightsPerDay but not in FlightSpeed.
        r"(?-i:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
        r"|^(?:n|freq|frequency|per.?day|daily)$"
    ),
)
_GENERIC_LEVEL_PATTERN = noise.build_level_pattern(
    r"level|lvl|noise|sound|acoustic|loud|energy|decibel|la?eq|pnl|peak|(?<![a-z])max(?:imum)?$"
    r"|measure|observed|reading|value|result|messwert|messung|meting|mesur|medid|misur|valor|valeur"
    r"|pegel|schall|lärm|laerm|geluid|niv[eaå]|nível|livello|poziom|bruit|ru[ií]do|rumore|buller"
    r"|støy|støj|melu|hałas|hluk|шум|уровень|噪声|声级|騒音|소음"
    r"|(?<![a-z])(?:dba?|spl|l[ _]?[acez]|l[cz](?:eq?|[sf]?max))(?![a-z])"
)
# If no level at all is read, a column with a generic header may be the measurement. It is offered
# as sel_db unless its header matches another level's pattern.
_ANY_LEVEL = replace(
    noise.SEL,
    header_pattern=(
        f"{noise.SEL.header_pattern}|^(?!{noise.EPNL.header_pattern}|{noise.LAMAX.header_pattern})"
        f"{_GENERIC_LEVEL_PATTERN}"
    ),
)
_EXAMPLE_FLIGHTS = (
    ("06:40", "B744", "arrival", 93.5),
    ("09:15", "A320", "departure", 87.0),
    ("19:30", "B738", "departure", 89.5),
    ("23:10", "B744", "departure", 97.0),
)


def build_example() -> dict[str, Any]:
    """Return a simulated day of four flights at two monitors, of which one has measurements."""
    events: list[dict[str, Any]] = []
    for clock, name, operation, sel_db in _EXAMPLE_FLIGHTS:
        flight = {
            "time": f"2025-03-03T{clock}:00+01:00",
            "aircraft_type": name,
            "operation": operation,
        }
        events += [
            {**flight, "monitor": "NMT1", "distance_m": 420, "height_m": 380, "sel_db": sel_db},
            {**flight, "monitor": "NMT2", "distance_m": 1300, "height_m": 700},
        ]
    return {"events": events, "timezone": "Europe/Amsterdam"}


def _generate_week() -> RecordBatch:
    """Return a simulated week with enough events that no monitor has a suspected outage."""
    month = generate_training_rows(0, 20_000)
    _, distinct = np.unique(month["time"], return_index=True)
    return month.take(distinct[month["time"][distinct] < START_S + 7 * DAY_S])


EVENTS = OperationInput(
    "events",
    "Noise events: time and monitor, with measured levels or the inputs of a noise request.",
    replace(
        noise.TRAINING,
        fields=tuple(
            replace(field, required=field in (noise.TIME, noise.MONITOR))
            for field in (*noise.INPUTS, *noise.LEVELS, _COUNT)
        ),
        required_groups=(),
        constraints=(),
        decisive_groups=(
            (_ANY_LEVEL, noise.EPNL.name, noise.LAMAX.name),
            *noise.DECISIVE_LEVELS,
            (COUNT.name,),
        ),
    ),
    tolerant=True,
    generate_sample=_generate_week,
)

_MONITOR = replace(noise.MONITOR, required=True)
_START = FieldSpec(
    "start",
    FieldType.TIME,
    "When it stopped measuring.",
    required=True,
    aliases=("from", "start time"),
)
_END = FieldSpec(
    "end", FieldType.TIME, "When it resumed.", required=True, aliases=("to", "end time")
)


DOWNTIME = OperationInput(
    "downtime",
    "When monitors were not measuring: monitor, start, end.",
    Schema((_MONITOR, _START, _END)),
    required=False,
)


def _build_level_option(name: str, description: str, default: float) -> FieldSpec:
    return FieldSpec(
        name, FieldType.NUMBER, description, unit="dB", minimum=20, maximum=160, default=default
    )


SURVEY_OPTIONS = (
    FieldSpec(
        "airport",
        FieldType.CODE,
        "The airport's ICAO or IATA code. Its zone is the default for local_timezone.",
    ),
    *PERIOD_OPTIONS,
    _build_level_option("above_db", "Count the events whose LAmax is at least this.", 65.0),
    FieldSpec(
        "silence_h",
        FieldType.NUMBER,
        "The shortest interval without events that may count as an outage.",
        unit="h",
        minimum=0.25,
        maximum=1000,
        default=2.0,
    ),
)
LIMIT_OPTIONS = (
    _build_level_option(
        "wecpnl_limit_db", "GB 9660-88 has 70 for homes and schools, and 75 elsewhere.", 70.0
    ),
    _build_level_option(
        "lden_limit_db", "By default, the level from which the EU has noise reported.", 55.0
    ),
    _build_level_option(
        "ldn_limit_db", "By default, the FAA's threshold for residential land.", 65.0
    ),
    _build_level_option(
        "lnight_limit_db", "By default, the level from which the EU has noise reported.", 50.0
    ),
)
