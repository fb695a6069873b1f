"""The response and option fields. The request and training fields are in `aviation.acoustics`."""

from overflight.aviation.acoustics.fields import METRICS
from overflight.schema.fields import FieldSpec, FieldType
from overflight.tasks.noise.methods import DEFAULT_METHOD, METHODS

EXAMPLE = {"aircraft_type": "B738", "operation": "departure", "distance_m": 900, "height_m": 600}
RESPONSE = (
    FieldSpec("metric", FieldType.CHOICE, "The noise metric of the levels.", choices=METRICS),
    *(
        FieldSpec(name, FieldType.NUMBER, description, unit="dB", decimals=2)
        for name, description in (
            ("level_db", "The predicted level."),
            ("lower_db", "Lower bound of the 90 % interval."),
            ("upper_db", "Upper bound of the 90 % interval."),
        )
    ),
)
METHOD = FieldSpec(
    "method",
    FieldType.CHOICE,
    "The default ensemble over Doc 29, or one of the paper's methods alone, as published.",
    choices=tuple(METHODS),
    default=DEFAULT_METHOD,
)
