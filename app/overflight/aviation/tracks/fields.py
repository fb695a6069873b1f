"""The fields of a position and of a route segment."""

import re

import numpy as np

from overflight.aviation.geodesy import compute_distance_m
from overflight.aviation.tracks.continuity import MAX_GAP_S
from overflight.aviation.tracks.outliers import JOIN_S
from overflight.aviation.tracks.unit_evidence import LIMIT_EVIDENCE
from overflight.errors import Message
from overflight.schema.batch import Mask, RecordBatch
from overflight.schema.fields import CrossFieldConstraint, FieldSpec, FieldType, Schema

_NUMERIC_ADDRESS = re.compile(r"\d+\.0")


def build_latitude_field(name: str, description: str, *aliases: str) -> FieldSpec:
    return _build_angle_field(name, description, 90, aliases)


def build_longitude_field(name: str, description: str, *aliases: str) -> FieldSpec:
    return _build_angle_field(name, description, 180, aliases)


def _build_angle_field(
    name: str, description: str, limit: float, aliases: tuple[str, ...]
) -> FieldSpec:
    return FieldSpec(
        name,
        FieldType.NUMBER,
        description,
        unit="deg",
        minimum=-limit,
        maximum=limit,
        required=True,
        aliases=aliases,
    )


def normalize_address(icao24: str) -> str:
    """Return the canonical address. Sources differ in case, and some save 484506 as a number."""
    return icao24.removesuffix(".0") if _NUMERIC_ADDRESS.fullmatch(icao24) else icao24.lower()


def _find_invalid_lengths(segments: RecordBatch) -> Mask:
    """Return the segments whose ends are too close to coincident or antipodal for a course."""
    with np.errstate(invalid="ignore"):  # an infinite coordinate is reported separately
        length_m = compute_distance_m(
            *(segments[n] for n in ("from_lat", "from_lon", "to_lat", "to_lon"))
        )
    return (length_m < 100) | (length_m > 10_000_000)


def _build_limit_pattern(nouns: str, qualifiers: str) -> str:
    """Return a `header_pattern` for one of `nouns`, or one of `qualifiers` beside an altitude."""
    altitude = "(?:alt|fl(?!ow|ight)|level|lvl|height)"
    return (
        rf"(?<![a-z])(?:{nouns}|(?:{qualifiers})\w*\W*{altitude}|{altitude}\w*\W*(?:{qualifiers}))"
    )


POSITIONS = Schema(
    (
        FieldSpec(
            "time",
            FieldType.TIME,
            "When the aircraft was there",
            required=True,
            needs_zone=True,
            aliases=("timestamp", "utc", "time_utc", "datetime"),
        ),
        FieldSpec(
            "icao24",
            FieldType.TEXT,
            "The transponder's address, or any other name for the airframe",
            required=True,
            aliases=("hex", "hex_ident", "icao", "icao_address", "mode_s", "address", "flight_id"),
        ),
        build_latitude_field("latitude", "Latitude, north positive", "lat"),
        build_longitude_field("longitude", "Longitude, east positive", "lon", "lng", "long"),
        FieldSpec(
            "altitude_m",
            FieldType.NUMBER,
            "Altitude above sea level, as the aircraft reports it",
            unit="m",
            minimum=-1000,
            maximum=20_000,
            required=True,
            aliases=("alt", "baro altitude", "flight level"),
            typical_range=(-500, 14_000),
        ),
        FieldSpec("callsign", FieldType.CODE, "The flight's callsign", aliases=("flight", "ident")),
        FieldSpec(
            "track_deg",
            FieldType.NUMBER,
            "Direction over the ground, clockwise from true north",
            unit="deg",
            minimum=-180,
            maximum=360,
            aliases=("track", "true_track", "course", "heading", "direction"),
        ),
        FieldSpec(
            "speed_mps",
            FieldType.NUMBER,
            "Ground speed",
            unit="m/s",
            minimum=0,
            maximum=1000,
            aliases=("ground speed", "velocity"),
            typical_range=(0, 300),
        ),
        FieldSpec(
            "aircraft_type",
            FieldType.CODE,
            "ICAO type designator, such as B738",
            aliases=("typecode", "icao_type", "actype"),
        ),
        FieldSpec("on_ground", FieldType.FLAG, "Whether it reports being on the ground"),
        FieldSpec(
            "max_gap_s",
            FieldType.NUMBER,
            "For how long after this position the path is known, so that the next position is "
            "joined to it. By default the format or the aircraft's sampling decides",
            unit="s",
            minimum=JOIN_S,
            maximum=MAX_GAP_S,
        ),
    ),
)

SEGMENTS = Schema(
    (
        FieldSpec(
            "segment",
            FieldType.TEXT,
            "The segment's name",
            required=True,
            aliases=("name", "segment_id", "id"),
        ),
        build_latitude_field(
            "from_lat", "Latitude of its start", "from_latitude", "start_lat", "lat1"
        ),
        build_longitude_field(
            "from_lon", "Longitude of its start", "from_longitude", "start_lon", "lon1"
        ),
        build_latitude_field("to_lat", "Latitude of its end", "to_latitude", "end_lat", "lat2"),
        build_longitude_field("to_lon", "Longitude of its end", "to_longitude", "end_lon", "lon2"),
        FieldSpec(
            "capacity",
            FieldType.NUMBER,
            "Declared capacity, in aircraft for each interval",
            unit="per 15 min",
            minimum=0.01,
            maximum=10_000,
            aliases=("declared capacity", "segment capacity", "monitoring value"),
            header_pattern=r"capac|kapaz|(?<![a-z])(?:cap|mv)(?![a-z])|^map$|max\w*\W*(?:flow|rate|entr)",
        ),
        FieldSpec(
            "half_width_km",
            FieldType.NUMBER,
            "How far the corridor reaches to each side",
            unit="km",
            minimum=0.01,
            maximum=200,
            default=10.0,
        ),
        FieldSpec(
            "floor_m",
            FieldType.NUMBER,
            "Its lowest altitude",
            unit="m",
            minimum=-1000,
            maximum=20_000,
            aliases=("lower limit", "lower", "base", "bottom", "min altitude", "min alt"),
            header_pattern=_build_limit_pattern(
                "floor|lower|bottom|base$|^fl$|^flight.?level$", "min|low|from"
            ),
        ),
        FieldSpec(
            "ceiling_m",
            FieldType.NUMBER,
            "Its highest altitude",
            unit="m",
            minimum=-1000,
            maximum=31_000,
            aliases=("upper limit", "upper", "top", "max altitude", "max alt"),
            header_pattern=_build_limit_pattern("ceil|upper|top(?![a-z]|.?speed)", "max|high|to"),
        ),
        FieldSpec(
            "one_way", FieldType.FLAG, "Count only aircraft that fly from start to end", default=0.0
        ),
    ),
    constraints=(
        CrossFieldConstraint(
            "to_lat",
            Message(
                "invalid_segment_length",
                "and to_lon must be from 100 m to 10,000 km away from the segment's start",
            ),
            _find_invalid_lengths,
        ),
        CrossFieldConstraint(
            "ceiling_m",
            Message("ceiling_below_floor", "must be above floor_m"),
            lambda rows: rows["ceiling_m"] <= rows["floor_m"],
        ),
    ),
    unit_evidence=LIMIT_EVIDENCE,
    decisive_groups=(("capacity",), ("floor_m",), ("ceiling_m",)),
)
