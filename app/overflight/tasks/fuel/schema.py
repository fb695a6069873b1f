"""The fields of a fuel request, its response and a training row."""

from overflight.schema.fields import FieldSpec, FieldType, RequiredGroups, Schema
from overflight.tasks.fuel.plausibility import (
    FUEL_UNIT_EVIDENCE,
    MAX_FUEL_KG,
    REQUEST_UNIT_EVIDENCE,
    find_training_outliers,
)

CO2_PER_KG = 3.16  # of jet fuel


def _build_airport_aliases(*stems: str) -> tuple[str, ...]:
    """Return headers such as "origin icao" and "IATA dep airport", for each of `stems`."""
    return tuple(
        alias
        for system in ("icao", "iata", "icao code", "iata code", "code")
        for stem in stems
        for name in (stem, f"{stem} airport")
        for alias in (f"{name} {system}", f"{system} {name}")
    )


AIRCRAFT_TYPE = FieldSpec(
    "aircraft_type",
    FieldType.CODE,
    "ICAO type designator, such as A320.",
    required=True,
    aliases=(
        *("icao type", "aircraft type icao", "icao aircraft type", "type icao", "type designator"),
        *("typecode", "aircraft type code", "ac type", "actype", "equipment", "aircraft", "type"),
    ),
    placeholders=("UNK", "UNKN"),
)
DISTANCE = FieldSpec(
    "distance_km",
    FieldType.NUMBER,
    "Great-circle distance. If it is missing, it follows from the airports.",
    unit="km",
    minimum=1,
    maximum=20_100,
    aliases=("great circle distance", "gcd", "distance", "stage length", "sector length"),
    typical_range=(30, 17_000),
)
ORIGIN = FieldSpec(
    "origin",
    FieldType.CODE,
    "IATA or ICAO code of the departure airport.",
    aliases=(
        "adep",
        *_build_airport_aliases("origin", "departure", "orig", "dep", "from", "adep"),
        *("departure airport", "origin airport", "dep airport", "orig", "from"),
        *("est departure airport", "departure aerodrome", "from airport", "dep station"),
    ),
)
DESTINATION = FieldSpec(
    "destination",
    FieldType.CODE,
    "IATA or ICAO code of the arrival airport.",
    aliases=(
        "ades",
        *_build_airport_aliases("destination", "arrival", "dest", "arr", "to", "ades"),
        *("arrival airport", "destination airport", "arr airport", "dest", "to", "dest airport"),
        *("est arrival airport", "arrival aerodrome", "to airport", "arr station"),
    ),
)
PAYLOAD = FieldSpec(
    "payload_kg",
    FieldType.NUMBER,
    "Passengers, baggage and cargo.",
    unit="kg",
    minimum=0,
    maximum=160_000,
    aliases=("payload", "traffic load", "total traffic load"),
    typical_range=(150, 130_000),
)
TAKEOFF_MASS = FieldSpec(
    "takeoff_mass_kg",
    FieldType.NUMBER,
    "Mass at take-off. It has precedence over the payload, and that over the passengers.",
    unit="kg",
    minimum=400,
    maximum=650_000,
    aliases=("takeoff mass", "takeoff weight", "take-off weight", "actual tow", "atow", "tow"),
    missing_values=(0,),
    typical_range=(700, 580_000),
)
PASSENGERS = FieldSpec(
    "passengers",
    FieldType.INTEGER,
    "Passengers on board.",
    minimum=0,
    maximum=900,
    aliases=("pax", "total pax", "passenger count"),
)
FLIGHT_TIME = FieldSpec(
    "flight_time_min",
    FieldType.NUMBER,
    "Time in the air.",
    unit="min",
    minimum=1,
    maximum=1440,
    aliases=("flight time", "airborne time", "air time", "trip time"),
    missing_values=(0,),
    typical_range=(15, 1100),
)
CRUISE_ALTITUDE = FieldSpec(
    "cruise_altitude_m",
    FieldType.NUMBER,
    "Highest cruise altitude.",
    unit="m",
    minimum=0,
    maximum=16_000,
    aliases=("cruise altitude", "cruise alt", "max altitude", "cruise fl", "flight level", "fl"),
    missing_values=(0,),
    typical_range=(900, 15_000),
)
HEADWIND = FieldSpec(
    "headwind_mps",
    FieldType.NUMBER,
    "Mean headwind over the flight; a tailwind is negative.",
    unit="m/s",
    minimum=-120,
    maximum=120,
    aliases=("headwind", "mean headwind", "average headwind"),
)
AIRLINE = FieldSpec("airline", FieldType.CODE, "The operator.", aliases=("operator", "carrier"))
TAIL = FieldSpec(
    "tail",
    FieldType.CODE,
    "The aircraft's registration.",
    aliases=("registration", "tail number", "aircraft registration", "ac reg", "reg"),
)
AIRCRAFT_AGE = FieldSpec(
    "aircraft_age_years",
    FieldType.NUMBER,
    "Age of the aircraft.",
    unit="years",
    minimum=0,
    maximum=90,
    aliases=("aircraft age", "age"),
)
TIME = FieldSpec(
    "time",
    FieldType.TIME,
    "When the flight departs.",
    aliases=("departure time", "off block time", "atd", "std", "flight date", "datetime", "date"),
)
FUEL = FieldSpec(
    "fuel_kg",
    FieldType.NUMBER,
    "Fuel burnt: from gate to gate, or trip fuel if that is what is to be predicted.",
    unit="kg",
    minimum=1,
    maximum=MAX_FUEL_KG,
    required=True,
    aliases=(
        *("fuel burn", "fuel burnt", "fuel burned", "fuel used", "fuel consumption"),
        *("actual trip fuel", "trip fuel", "fuel"),
    ),
    missing_values=(0,),
    typical_range=(150, 200_000),
    header_pattern=(
        r"^(?!.*(price|cost|flow|density|temp|index|capacity|plan|predict|estimat|expect))"
        r".*(fuel|burn|consum|consom|kerosen|treibstoff|kraftstoff|verbrauch|carburant|combust"
        r"|brandstof|gallon|(?<![a-z])(?:lit(?:re|er|ro)s?(?![a-z])|jet.?a(?![a-z])))"
    ),
)

REQUEST = Schema(
    (
        AIRCRAFT_TYPE,
        DISTANCE,
        ORIGIN,
        DESTINATION,
        PAYLOAD,
        TAKEOFF_MASS,
        PASSENGERS,
        FLIGHT_TIME,
        CRUISE_ALTITUDE,
        HEADWIND,
        AIRLINE,
        TAIL,
        AIRCRAFT_AGE,
        TIME,
    ),
    required_groups=(RequiredGroups((("distance_km",), ("origin", "destination"))),),
    unit_evidence=REQUEST_UNIT_EVIDENCE,
)
TRAINING = Schema(
    (*REQUEST.fields, FUEL),
    REQUEST.required_groups,
    unit_evidence=(*REQUEST_UNIT_EVIDENCE, *FUEL_UNIT_EVIDENCE),
    find_outliers=find_training_outliers,
)

SIMILAR = FieldSpec(
    "similar",
    FieldType.LIST,
    "The most similar past flights of this type, nearest first.",
    items=(TIME, ORIGIN, DESTINATION, DISTANCE, PAYLOAD, TAKEOFF_MASS, FLIGHT_TIME, FUEL),
    private=True,
)


def _build_mass_field(name: str, description: str) -> FieldSpec:
    return FieldSpec(name, FieldType.NUMBER, description, unit="kg", decimals=1)


RESPONSE = (
    _build_mass_field("fuel_kg", "Fuel burnt from gate to gate, or as the training data count it."),
    _build_mass_field("lower_kg", "Lower bound of the 90 % interval."),
    _build_mass_field("upper_kg", "Upper bound of the 90 % interval."),
    _build_mass_field("co2_kg", f"Carbon dioxide: {CO2_PER_KG} kg for each kg of fuel."),
    _build_mass_field(
        "global_rvm_kg", "The fuel with one RVM for all flights instead of local ones."
    ),
    SIMILAR,
)
