"""Units, their spellings, and conversion to a field's unit."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from math import nan

from overflight.schema.batch import Array

FOOT_M = 0.3048
NAUTICAL_MILE_M = 1852.0
KNOT_MPS = NAUTICAL_MILE_M / 3600
POUND_KG = 0.45359237
JET_FUEL_KG_PER_LITRE = 0.8


@dataclass(frozen=True)
class Unit:
    name: str
    quantity: str
    size: float  # in the quantity's first unit
    spellings: str  # in the form of `_normalize_unit_text`
    zero: float = 0.0
    remark: str = ""

    @property
    def label(self) -> str:
        """The name for messages: a word, if the symbol is not well known."""
        return _LABELS.get(self.name, self.name)

    def is_similar_to(self, other: "Unit") -> bool:
        """Return whether the two units are too close in size for magnitude to distinguish them."""
        return self.quantity == other.quantity and 0.25 <= self.size / other.size <= 4

    def find_convertible(self, text: str) -> "Unit | None":
        """Return the unit that `text` spells, if it measures the same quantity as this one."""
        if self.quantity == "rate":
            return _parse_rate(text)
        if self.quantity == "duration" and text and text in PRIMES:
            return _BY_NAME["min"]
        name = self.name
        is_same = name and (
            text == name or _normalize_unit_text(text) == _normalize_unit_text(name)
        )
        unit = self if is_same else find_unit(text)
        return unit if unit and unit.quantity == self.quantity else None

    def to(self, other: "Unit", values: Array) -> Array:
        """Return `values`, which are in this unit, converted to `other`."""
        if other is self:
            return values
        return (values - self.zero) * self.size / other.size + other.zero


CLOCK = Unit("h:mm", "duration", nan, "hhmm hmmss hhmmss")  # its cells are not plain numbers
HHMM = Unit("hhmm", "duration", nan, "")  # 0215 or 215 is 2 h 15 min
_LABELS = {"ft": "feet", "lb": "pounds", "mi": "statute miles", "nm": "nautical miles"}
_LABELS |= {"kt": "knots", "t": "tonnes", "L": "litres", "h": "hours", "s": "seconds"}
PRIMES = "'\u2032\u2019"  # the symbol of feet, and of minutes
# Within a quantity the most likely come first, because messages list them in this order.
_UNITS = (
    Unit("m", "length", 1, "meter meters metre metres"),
    Unit("ft", "length", FOOT_M, "feet foot fuss pieds pies piedi voet"),
    Unit("km", "length", 1000, "kilometers kilometres kms"),
    Unit("nm", "length", NAUTICAL_MILE_M, "nmi nauticalmile nauticalmiles"),
    Unit("FL", "length", 100 * FOOT_M, "flightlevel flightlevels"),
    Unit("mi", "length", 1609.344, "sm statutemiles"),
    Unit("m/s", "speed", 1, "mps ms1 msec meterspersecond metrespersecond"),
    Unit("kt", "speed", KNOT_MPS, "kts kn knot knots knoten knopen noeuds nudos"),
    Unit("km/h", "speed", 1 / 3.6, "kph kmph kmhr"),
    Unit("mph", "speed", 0.44704, ""),
    Unit("kg", "mass", 1, "kgs kilo kilos kilogram kilograms"),
    Unit("lb", "mass", POUND_KG, "lbs pound pounds libras"),
    Unit("t", "mass", 1000, "tonne tonnes metrictons"),
    Unit("L", "mass", JET_FUEL_KG_PER_LITRE, "ltr liter liters litre litres", remark="0.8 kg/L"),
    Unit("usgal", "mass", 3.785411784 * JET_FUEL_KG_PER_LITRE, "usg usgallons", remark="0.8 kg/L"),
    Unit("s", "duration", 1, "sec secs second seconds"),
    Unit("min", "duration", 60, "mins minute minutes"),
    Unit("h", "duration", 3600, "hr hrs hour hours"),
    HHMM,
    CLOCK,
    Unit("years", "age", 1, "y yr yrs year"),
    Unit("months", "age", 1 / 12, "month"),
    Unit("degC", "temperature", 1, "c celsius degreesc degreescelsius"),
    Unit("degF", "temperature", 5 / 9, "f fahrenheit degreesf degreesfahrenheit", zero=32),
    Unit("K", "temperature", 1, "kelvin", zero=273.15),
    Unit("deg", "angle", 1, "degree degrees degt"),
    Unit("rad", "angle", 57.29577951308232, "radians"),
    Unit("dB", "level", 1, "dba decibel decibels epndb tpndb dbspl dbaspl dbas"),
    Unit("per 15 min", "rate", 1 / 15, ""),
    Unit("per h", "rate", 1 / 60, ""),
    Unit("per day", "rate", 1 / 1440, ""),
    Unit("", "ratio", 1, "ratio fraction"),
    Unit("%", "ratio", 0.01, "percent"),
)
# Each of these has two sizes in common use, or no conversion here.
AMBIGUOUS_UNITS = frozenset(
    {"mile", "miles", "ton", "tons", "gal", "gals", "gallon", "gallons"}
    | {"yd", "yards", "cm", "kft", "klb", "klbs", "fps"}
)
_DATUM = r"(?<=.)(?:a?msl|asl|agl|aal|afe|re20[uμ]pa)$"  # "ft AGL" are feet
_PERIOD_PATTERNS = {  # by length in minutes
    1: "min(?:ute[ns]?|utos?|s)?",
    15: "quarter ?(?:of ?an ?)?hour(?:ly)?|viertelstunde",
    30: "half ?(?:an ?)?hour(?:ly)?",
    60: "hourly|hours?|hrs?|p?h|stunden?|std|heures?|horaire|horas?|horaria|uur",
    1440: "daily|days?|d|tag|jour|dia",
}
# A rate in lower-case words, such as "movements per 20 min" or "hourly". Without "per" or a
# number, "min" and "day" are not rates: they usually mean minimum and daytime.
RATE_PATTERN = (
    r"(?:(?:aircraft|acft|a ?c|flights|flts|movements|mvts?|mov|entries|ops|operations"
    r"|1(?= ?per)) ?)?"
    r"(?:(?:per|pro|par|por|je|every|each) ?|(?!min|d(?!aily)|tag|jour))"
    rf"(?P<multiple>[1-9]\d{{0,3}})? ?(?P<period>{'|'.join(_PERIOD_PATTERNS.values())}|(?<=\d)m)"
)


def _normalize_unit_text(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).casefold()
    text = re.sub(r"[\W_]", "", text.replace("°", "deg").replace("%", "pct"))
    return re.sub(_DATUM, "", text)


_BY_NAME = {unit.name: unit for unit in _UNITS}
_BY_KEY = {
    key: unit
    for unit in _UNITS
    for key in (_normalize_unit_text(unit.name), *unit.spellings.split())
}


@lru_cache(maxsize=4096)
def find_unit(text: str) -> Unit | None:
    """Return the unit that `text` spells, or None."""
    if text and text in PRIMES:
        return _BY_NAME["ft"]
    if text.casefold() in ("hhmm", "hmm"):  # without the colon, which normalization would drop
        return HHMM
    return _BY_KEY.get(key) if (key := _normalize_unit_text(text)) else None


def get_field_unit(name: str) -> Unit:
    """Return the unit for `FieldSpec.unit`. An unlisted unit converts to no other."""
    return _BY_NAME.get(name) or Unit(name, name, 1, "")


def list_convertible_units(unit: Unit) -> list[Unit]:
    """Return every named unit of the same quantity."""
    return [other for other in _UNITS if other.quantity == unit.quantity and other.name]


def _parse_rate(text: str) -> Unit | None:
    """Return the unit of a count per period, or None if `text` does not match `RATE_PATTERN`."""
    if not (rate := re.fullmatch(RATE_PATTERN, _normalize_unit_text(text.replace("/", " per ")))):
        return None
    lengths = (
        n for n, pattern in _PERIOD_PATTERNS.items() if re.fullmatch(pattern, rate["period"])
    )
    minutes = int(rate["multiple"] or 1) * next(lengths, 1)
    name = {60: "per h", 1440: "per day"}.get(minutes, f"per {minutes} min")
    return Unit(name, "rate", 1 / minutes, "")
