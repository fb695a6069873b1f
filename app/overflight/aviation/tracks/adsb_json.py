"""Parsers for the JSON of receivers, OpenSky and Flightradar24. Reports are in SI units."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from overflight.aviation.tracks.continuity import THINNED_GAP_S
from overflight.aviation.tracks.outliers import JOIN_S
from overflight.errors import Joined
from overflight.formats.content import check_cell_count, transcode_to_utf8
from overflight.formats.table import ReadOptions
from overflight.schema.units import FOOT_M, KNOT_MPS
from overflight.schema.validation import InputError

FEED = re.compile(
    rb'\s*[\[{](?s:.{0,4000}?)(?:"(?:states|path|aircraft|ac|trace)"\s*:\s*(?:\[|null)'
    rb'|"result"\s*:\s*\{\s*"(?:request|response)")'
)
# The files without positions that readsb, dump1090 and tar1090 write beside `aircraft.json`: by
# their first keys, and by their names. The binary ones repeat the JSON files' positions.
RECEIVER_STATUS = re.compile(
    rb'\s*\{[^\[]{0,2000}?"(?:refresh|last1min|latest|actualRange|aircraft_with_pos|receivers'
    rb'|clients)"\s*:'
)
RECEIVER_FILE_NAME = re.compile(
    r"(?:^|[/\\])(?:(?:status|stats|receivers?|clients|outline|upintheair|chunks|vrs|acas)\.json"
    r"|acas\.csv|(?:chunk_\d+|current_(?:large|small))\.gz|blob_\w\w[.\w]*|rangeDirs\.gz"
    r"|[^/\\]*\.(?:prom|pb|binCraft|json\.zst|ttf))(?:\.gz|\.zst)?$"
)
# How pandas, and so the traffic library, writes a frame by default: {column: {index: value}}.
COLUMN_ORIENTED = re.compile(rb'\s*\{\s*"[^"]+"\s*:\s*\{\s*"\d+"\s*:')
_SPACE = re.compile(r"\s*")
MIN_MILLISECOND_TIMESTAMP = 1e11  # as seconds, this would be the year 5138
_STALE_FLAG, _NEW_LEG_FLAG = 1, 2


class PositionReport(NamedTuple):
    time: float | None
    icao24: str | None
    latitude: float | None
    longitude: float | None
    altitude_m: float | None
    on_ground: bool = False
    speed_mps: float | None = None
    track_deg: float | None = None
    callsign: str | None = None
    aircraft_type: str | None = None
    max_gap_s: float | None = None


def join_reports(run: list[PositionReport], limit_s: float) -> list[PositionReport]:
    """Return a continuous `run` with a `max_gap_s` that reaches its end, but at most `limit_s`."""
    end_time = max((report.time or 0 for report in run), default=0) + 1  # allows for rounding
    return [
        report._replace(max_gap_s=min(max(end_time - (report.time or 0), JOIN_S), limit_s))
        for report in run
    ]


def iterate_documents(data: bytes, options: ReadOptions) -> Iterator[Any]:
    """Yield the documents in `data`: one, a list, or several concatenated by a logger."""
    check_cell_count(data.count(b",") + data.count(b"{") + data.count(b"["), options)
    text, decoder, end = transcode_to_utf8(data, options.encoding).decode(), json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        try:
            document, end = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            template = "the JSON is corrupt or truncated ({cause})"
            raise InputError("corrupt_file", template, cause=str(error)) from None
        yield from document if isinstance(document, list) else [document]


def convert_columns_to_rows(data: bytes, options: ReadOptions) -> bytes:
    """Return JSON that matches `COLUMN_ORIENTED` as a JSON list of rows."""
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for number, document in enumerate(iterate_documents(data, options)):
        if not isinstance(document, dict) or not all(type(c) is dict for c in document.values()):
            template = "the JSON starts as columns of {{index: value}}, but has other values too"
            raise InputError("invalid_track_file", template)
        for name, column in document.items():
            for index, value in column.items():
                rows.setdefault((number, index), {})[name] = value
    return json.dumps(list(rows.values())).encode()


def parse_document(document: Any) -> tuple[str, list[PositionReport]]:
    """Return the name of the format of `document`, and its reports."""
    for key, (name, parse) in _PARSERS.items():
        if isinstance(document, dict) and key in document:
            try:
                return name, list(parse(document))
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                template = "does not have the structure of {format} ({cause})"
                raise InputError("invalid_track_file", template, format=name, cause=cause) from None
    template = "holds JSON that has none of the keys {keys}"
    raise InputError("unknown_track_format", template, keys=Joined(list(_PARSERS)))


def _parse_states(document: dict[str, Any]) -> Iterator[PositionReport]:
    for state in document["states"] or ():
        icao24, callsign, _, time, _, lon, lat, altitude, on_ground, speed, track, *_ = state
        yield PositionReport(
            time=_parse_number(time),
            icao24=_parse_text(icao24),
            latitude=_parse_number(lat),
            longitude=_parse_number(lon),
            altitude_m=_parse_number(altitude),
            on_ground=on_ground is True,
            speed_mps=_parse_number(speed),
            track_deg=_parse_number(track),
            callsign=_parse_text(callsign),
        )


def _parse_waypoints(document: dict[str, Any]) -> Iterator[PositionReport]:
    icao24, callsign = _parse_text(document["icao24"]), _parse_text(document.get("callsign"))
    for time, lat, lon, altitude, track, on_ground, *_ in document["path"] or ():
        yield PositionReport(
            time=_parse_number(time),
            icao24=icao24,
            latitude=_parse_number(lat),
            longitude=_parse_number(lon),
            altitude_m=_parse_number(altitude),
            on_ground=on_ground is True,
            track_deg=_parse_number(track),
            callsign=callsign,
            max_gap_s=THINNED_GAP_S,
        )


def _parse_trace(document: dict[str, Any]) -> Iterator[PositionReport]:
    """The stale flag marks the first position after a data gap. That position is valid."""
    run: list[PositionReport] = []
    icao24, aircraft_type = _parse_text(document["icao"]), _parse_text(document.get("t"))
    start, callsign = _parse_timestamp(document["timestamp"]), None
    for offset_s, lat, lon, altitude, speed, track, flags, *extra in document["trace"] or ():
        details = extra[1] if len(extra) > 1 and extra[1] else {}
        starts_leg = int(flags or 0) & _NEW_LEG_FLAG
        callsign = _parse_text(details.get("flight")) or (None if starts_leg else callsign)
        if int(flags or 0) & (_STALE_FLAG | _NEW_LEG_FLAG):
            yield from join_reports(run, THINNED_GAP_S)
            run = []
        report = PositionReport(
            time=start + offset_s,
            icao24=icao24,
            latitude=_parse_number(lat),
            longitude=_parse_number(lon),
            altitude_m=_parse_number(altitude, FOOT_M),
            on_ground=altitude == "ground",
            speed_mps=_parse_number(speed, KNOT_MPS),
            track_deg=_parse_number(track),
            callsign=callsign,
            aircraft_type=aircraft_type,
        )
        run.append(report)
    yield from join_reports(run, THINNED_GAP_S)


def _parse_playback(document: dict[str, Any]) -> Iterator[PositionReport]:
    """Flightradar24 writes 0 ft for the ground, and may withhold the aircraft's details."""
    flight = document["result"]["response"]["data"]["flight"]
    identification, aircraft = flight.get("identification") or {}, flight.get("aircraft") or {}
    callsign = _parse_text(identification.get("callsign"))
    address = _parse_text((aircraft.get("identification") or {}).get("modes"))
    for point in flight["track"] or ():
        altitude_ft = point["altitude"]["feet"]
        yield PositionReport(
            time=_parse_number(point["timestamp"]),
            icao24=address or callsign or _parse_text(identification.get("id")),
            latitude=_parse_number(point["latitude"]),
            longitude=_parse_number(point["longitude"]),
            altitude_m=_parse_number(altitude_ft, FOOT_M),
            on_ground=altitude_ft == 0,
            speed_mps=_parse_number((point.get("speed") or {}).get("kts"), KNOT_MPS),
            track_deg=_parse_number(point.get("heading")),
            callsign=callsign,
            aircraft_type=_parse_designator((aircraft.get("model") or {}).get("code")),
            max_gap_s=THINNED_GAP_S,
        )


def _parse_snapshot(document: dict[str, Any]) -> Iterator[PositionReport]:
    """Older versions use the keys `altitude` and `speed`."""
    now_s = _parse_timestamp(document["now"])
    for aircraft in document.get("aircraft") or document.get("ac") or ():
        altitude = aircraft.get("alt_baro", aircraft.get("altitude", aircraft.get("alt_geom")))
        yield PositionReport(
            # One position is in many snapshots, and must get one time.
            time=round(now_s - aircraft.get("seen_pos", 0), 3),
            icao24=_parse_text(aircraft["hex"]),
            latitude=_parse_number(aircraft.get("lat")),
            longitude=_parse_number(aircraft.get("lon")),
            altitude_m=_parse_number(altitude, FOOT_M),
            on_ground=altitude == "ground",
            speed_mps=_parse_number(aircraft.get("gs", aircraft.get("speed")), KNOT_MPS),
            track_deg=_parse_number(aircraft.get("track")),
            callsign=_parse_text(aircraft.get("flight")),
            aircraft_type=_parse_designator(aircraft.get("t"))
            or _parse_designator(aircraft.get("type")),
        )


def _parse_designator(value: Any) -> str | None:
    """readsb's `type` is the message type, such as adsb_icao; some loggers put B738 there."""
    text = _parse_text(value)
    return text if text and text.isupper() and len(text) <= 4 else None


def _parse_timestamp(value: Any) -> float:
    """The aggregators' APIs count in milliseconds."""
    count = float(value)
    return count / 1000 if count > MIN_MILLISECOND_TIMESTAMP else count


def _parse_number(value: Any, unit: float = 1.0) -> float | None:
    return value * unit if type(value) in (int, float) and not math.isnan(value) else None


def _parse_text(value: Any) -> str | None:
    return value.strip() if isinstance(value, str) and value.isprintable() else None


_PARSERS: dict[str, tuple[str, Callable[[dict[str, Any]], Iterator[PositionReport]]]] = {
    "states": ("OpenSky REST states", _parse_states),
    "path": ("an OpenSky REST track", _parse_waypoints),
    "trace": ("a readsb trace", _parse_trace),
    "aircraft": ("dump1090's aircraft.json", _parse_snapshot),
    "ac": ("readsb's API response", _parse_snapshot),
    "result": ("Flightradar24 playback JSON", _parse_playback),
}
