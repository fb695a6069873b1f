"""The fields of the rules task. Its inputs are those of a noise event, all optional."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from overflight.aviation.acoustics import fields as noise
from overflight.schema.fields import FieldSpec, FieldType
from overflight.tasks.rules.config import BANDS, BANDS_DESCRIPTION, MIN_DURATION_S
from overflight.tasks.rules.features import DISTANCES, TEMPERATURES

LEVEL_COLUMNS = {name: field.name for name, field in zip(noise.METRICS, noise.LEVELS, strict=True)}

INPUTS = tuple(replace(field, required=False) for field in noise.INPUTS)
METRIC = FieldSpec(
    "metric",
    FieldType.CHOICE,
    "The level that the bands refer to. By default, the model's default metric.",
    choices=noise.METRICS,
)
DURATION = FieldSpec(
    "duration_s",
    FieldType.NUMBER,
    f"How long the event lasted. Those of {MIN_DURATION_S} s or less are rejected.",
    unit="s",
    minimum=0,
    maximum=86_400,
    aliases=("duration", "event duration"),
    missing_values=(0,),
)
REQUEST = replace(noise.REQUEST, fields=(*INPUTS, METRIC), required_groups=())
TRAINING = replace(
    noise.TRAINING, fields=(*INPUTS, *noise.LEVELS, DURATION), required_groups=(noise.ANY_LEVEL,)
)

RULE_SCORES = ("confidence", "support", "lift")
RULE = (
    FieldSpec("when", FieldType.OBJECT, "The rule's conditions."),
    FieldSpec("band", FieldType.CHOICE, "The band that it concludes.", choices=BANDS),
    FieldSpec(
        "support", FieldType.NUMBER, "The fraction of events that match it and are in its band."
    ),
    FieldSpec("confidence", FieldType.NUMBER, "The fraction of its matches in its band."),
    FieldSpec("lift", FieldType.NUMBER, "The confidence over the band's base rate."),
    FieldSpec("events", FieldType.INTEGER, "How many events match it and are in its band."),
)
RESPONSE = (
    replace(METRIC, description="The level that the bands refer to."),
    FieldSpec(
        "band", FieldType.CHOICE, f"The most probable band. {BANDS_DESCRIPTION}.", choices=BANDS
    ),
    FieldSpec(
        "probabilities",
        FieldType.SHARES,
        "The probability of each band.",
        choices=BANDS,
        decimals=8,
    ),
    FieldSpec(
        "events", FieldType.INTEGER, "How many training events match the evidence that was used."
    ),
    FieldSpec("rules", FieldType.LIST, "The rules that match, most confident first.", items=RULE),
)


def get_level_columns(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the level column of each metric that the training `options` request."""
    return {m: column for m, column in LEVEL_COLUMNS.items() if options["metric"] in (None, m)}


def build_band_option(name: str, description: str, choices: tuple[str, ...] = BANDS) -> FieldSpec:
    spellings = {band.lower(): band for band in BANDS}
    return FieldSpec(name, FieldType.CHOICE, description, choices=choices, spellings=spellings)


def build_fraction_option(
    name: str, description: str, default: float | None = None, minimum: float = 0
) -> FieldSpec:
    return FieldSpec(
        name, FieldType.NUMBER, description, minimum=minimum, maximum=1, default=default
    )


OPTIONS = (
    replace(METRIC, description="Mine this level alone, instead of all measured levels."),
    build_fraction_option("min_support", "The minimum support of a rule.", 0.01, minimum=1e-4),
    build_fraction_option("min_confidence", "The minimum confidence of a rule.", 0.5),
    build_fraction_option(
        "significance",
        "The maximum p-value of a rule's gain over a shorter rule. 1 keeps any gain.",
        0.001,
    ),
)

# The keys of a rule's `when`, as options of the operations.
CONDITIONS = (
    replace(noise.AIRCRAFT_TYPE, required=False),
    replace(noise.OPERATION, required=False),
    noise.MONITOR,
    FieldSpec(
        "distance", FieldType.CHOICE, "Up to 1, 2 or 3 km away, or further.", choices=DISTANCES
    ),
    FieldSpec("wind", FieldType.TEXT, "Direction and Beaufort force, such as SW3; or calm."),
    FieldSpec(
        "temperature", FieldType.CHOICE, "Up to 0, 15 or 28 °C, or warmer.", choices=TEMPERATURES
    ),
)
