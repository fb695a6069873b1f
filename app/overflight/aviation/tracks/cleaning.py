"""Cleaning: received positions are filtered, and grouped into flights."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from overflight.aviation.geodesy import compute_cartesian_m
from overflight.aviation.tracks import outliers
from overflight.aviation.tracks.continuity import (
    interpolate_long_steps,
    propagate_max_gaps,
    resolve_max_gaps,
)
from overflight.aviation.tracks.fields import POSITIONS, normalize_address
from overflight.aviation.tracks.outliers import JOIN_S, SortedPositions
from overflight.errors import Joined, Message
from overflight.formats.table import ColumnMapping, Table
from overflight.parallel import map_parallel
from overflight.schema.batch import (
    Array,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
    is_present,
)
from overflight.schema.timestamps import UTC_OFFSET
from overflight.schema.validation import InputError, compute_valid_mask, count_by_reason

FLIGHT_GAP_S = 600
_MAX_WARNINGS = 10  # a directory repeats each one for every file
_CHUNK_ROWS = 100_000
_TOUCHDOWN_S = 15
_ON_GROUND = "on the ground"
# In order of application. The reasons are public: they are the keys of `dropped` in responses.
_FILTERS = (
    ("repeated", outliers.find_repeated_positions),
    ("stale", outliers.find_stale_positions),
    ("spoofed", outliers.find_spoofed_positions),
    ("jump", outliers.find_position_jumps),
    (_ON_GROUND, outliers.find_ground_positions),
    ("altitude spike", outliers.find_altitude_jumps),
    ("altitude spike", outliers.find_altitude_spikes),
    ("zigzag", outliers.find_zigzags),
)


@dataclass(frozen=True)
class Tracks(Table):
    """Airborne positions, sorted by `flight` (0, 1, 2...) and strictly increasing time.

    Instead of `on_ground` they have `by_ground`: whether the aircraft was on the ground within
    `_TOUCHDOWN_S` of that position. Addresses are in lower case, and times are UTC.
    """

    dropped: dict[str, int] = field(default_factory=dict)  # reason -> position count

    @cached_property
    def positions(self) -> RecordBatch:
        """The reported positions in `rows`, with interpolated ones on the long joined steps."""
        return interpolate_long_steps(self.rows)

    @property
    def received_row_count(self) -> int:
        return len(self.rows) + sum(self.dropped.values())

    @property
    def dropped_share(self) -> float:
        return sum(self.dropped.values()) / max(self.received_row_count, 1)

    def require_positions(self) -> RecordBatch:
        """Return `positions`. Raise InputError if there are none."""
        if not len(self.rows):
            reasons = [f"; dropped {count}: {reason}" for reason, count in self.dropped.items()]
            template = "tracks has no usable position{reasons}"
            raise InputError("no_positions", template, reasons=Joined(reasons, ""))
        return self.positions


def clean_tracks(table: Table) -> Tracks:
    """Return the flights in a table of `POSITIONS`, or `table` itself if it is already cleaned."""
    return table if isinstance(table, Tracks) else clean_tables([table])


def clean_tables(tables: Iterable[Table]) -> Tracks:
    """Return the flights in `tables`, which are consumed one at a time to hold only one copy."""
    dropped: Counter[str] = Counter()
    mappings: dict[ColumnMapping, None] = {}
    notes: dict[str, Message] = {}  # by their text, to remove duplicates
    warnings: dict[str, Message] = {}
    examples: dict[str, Message] = {}  # the first invalid value of each field
    columns = {spec.name: spec.build_empty_column(0) for spec in POSITIONS.fields}
    columns["on_ground"] = np.zeros(0, dtype=bool)
    for table in tables:
        mappings |= dict.fromkeys(table.mappings)
        notes |= {str(note): note for note in table.notes}
        warnings |= {str(warning): warning for warning in table.warnings}
        # Ground reports often have no altitude, which is not an error.
        rows = table.rows.replace(on_ground=table.rows["on_ground"] == 1)
        is_ground = rows["on_ground"] & rows.is_present("time") & rows.is_present("icao24")
        errors = [error for error in table.row_errors if not is_ground[error.row]]
        dropped.update(count_by_reason(errors))
        for error in errors:
            if error.value is not None and error.field not in examples:
                examples[error.field] = Message(
                    "invalid_position",
                    "Dropped, with any like it: {location}: {error}",
                    location=table.describe_location(error.row),
                    error=error.build_message(),
                )
        is_valid = compute_valid_mask(len(rows), errors)
        for name in columns:
            _extend_column(columns[name], rows[name][is_valid])
    positions = _build_flights(columns, dropped)
    return Tracks(
        positions,
        mappings=list(mappings),
        notes=[*notes.values(), *examples.values()],
        warnings=list(warnings.values())[:_MAX_WARNINGS],
        dropped=dict((+dropped).most_common()),
    )


def _extend_column(column: Array, values: Array) -> None:
    """Append in place. Concatenating at the end would double the memory, which malloc keeps."""
    start = len(column)
    column.resize(start + len(values), refcheck=False)
    column[start:] = values


def _build_flights(columns: dict[str, Array], dropped: Counter[str]) -> RecordBatch:
    """Return the cleaned positions, written over `columns`, and add to the counts in `dropped`."""
    columns["aircraft"], addresses = _encode_aircraft(columns.pop("icao24"))
    _sort_by_aircraft(columns)
    received = RecordBatch(columns)
    flight = np.empty(len(received), dtype=np.intp)
    by_ground = np.empty(len(received), dtype=bool)
    row_count = flight_count = 0
    for chunk, chunk_dropped in map_parallel(_clean_chunk, _iterate_chunks(received)):
        dropped.update(chunk_dropped)
        target = slice(row_count, row_count + len(chunk))
        for name, column in columns.items():
            column[target] = chunk[name]
        flight[target], by_ground[target] = flight_count + chunk["flight"], chunk["by_ground"]
        row_count += len(chunk)
        flight_count += chunk["flight"].max(initial=-1) + 1
    del columns["on_ground"]
    icao24 = addresses[columns.pop("aircraft")[:row_count]]
    rows = RecordBatch(columns | {"flight": flight, "by_ground": by_ground}).take(slice(row_count))
    return rows.replace(icao24=icao24, **{UTC_OFFSET: np.broadcast_to(0.0, row_count)})


def _sort_by_aircraft(columns: dict[str, Array]) -> None:
    """Sort one column at a time, so that only one is ever held twice."""
    order = np.argsort(columns["aircraft"], kind="stable")
    for name in columns:
        columns[name] = columns[name][order]


def _iterate_chunks(rows: RecordBatch) -> Iterator[RecordBatch]:
    """Yield views of `rows`, which are sorted by aircraft, without splitting an aircraft."""
    aircraft = rows["aircraft"]
    starts = np.unique(aircraft.searchsorted(aircraft[::_CHUNK_ROWS]))
    return (rows.take(slice(start, end)) for start, end in pairwise([*starts, len(rows)]))


def _encode_aircraft(icao24: Array) -> tuple[Array, Array]:
    """Return each row's aircraft code, and each code's address."""
    normalized = {text: normalize_address(text) for text in set(icao24.tolist())}
    addresses = sorted(set(normalized.values()))
    index = build_category_index(addresses)
    codes = encode_categories(icao24, {text: index[normalized[text]] for text in normalized})
    return codes.astype(np.min_scalar_type(len(addresses))), build_object_array(addresses)


def _clean_chunk(rows: RecordBatch) -> tuple[RecordBatch, Counter[str]]:
    """Return the positions that pass every filter, with their flights, and the dropped counts."""
    order = np.lexsort((rows["time"], rows["aircraft"]))
    max_gap_s = np.empty(len(rows))
    max_gap_s[order] = propagate_max_gaps(
        *(rows[name][order] for name in ("aircraft", "time", "max_gap_s"))
    )
    is_ground = rows["on_ground"].copy()
    airborne = order[~is_ground[order]]
    dropped = Counter({_ON_GROUND: len(order) - len(airborne)})
    track = SortedPositions(
        airborne,
        rows["aircraft"][airborne].astype(np.intp),
        rows["time"][airborne],
        compute_cartesian_m(rows["latitude"][airborne], rows["longitude"][airborne]),
        *(rows[name][airborne] for name in ("altitude_m", "speed_mps", "aircraft_type")),
    )
    for reason, find_outliers in _FILTERS:
        if len(track.row) and (is_outlier := find_outliers(track)).any():
            dropped[reason] += int(is_outlier.sum())
            is_ground[track.row[is_outlier]] = reason == _ON_GROUND
            track = track.take(np.flatnonzero(~is_outlier))
    ground_keys = _build_sort_keys(rows)[order[is_ground[order]]]
    rows = rows.take(track.row)
    keys = _build_sort_keys(rows)
    since, until = keys - 1j * _TOUCHDOWN_S, keys + 1j * _TOUCHDOWN_S
    has_landed = np.diff(ground_keys.searchsorted(keys)) > 0
    by_ground = ground_keys.searchsorted(since) < ground_keys.searchsorted(until, "right")
    max_gap_s = resolve_max_gaps(track, max_gap_s[track.row], has_landed)
    flight = _assign_flights(track, rows["callsign"], max_gap_s)
    names = {name: _fill_by_flight(rows[name], flight) for name in ("callsign", "aircraft_type")}
    return rows.replace(flight=flight, by_ground=by_ground, max_gap_s=max_gap_s, **names), dropped


def _build_sort_keys(rows: RecordBatch) -> Array:
    """Return (aircraft, time) as complex numbers, which sort by their real part first."""
    return rows["aircraft"] + 1j * rows["time"]


def _assign_flights(track: SortedPositions, callsign: Array, max_gap_s: Array) -> Array:
    """Return each position's flight. A callsign that changes without a gap is a correction."""
    has_callsign = is_present(callsign)
    is_renamed = has_callsign[:-1] & has_callsign[1:] & (callsign[:-1] != callsign[1:])
    is_boundary = ~track.is_same_aircraft | track.is_jump | (is_renamed & (track.step_s > JOIN_S))
    is_boundary |= track.step_s > np.maximum(max_gap_s[:-1], FLIGHT_GAP_S)
    flight = np.zeros(len(callsign), dtype=np.intp)
    flight[1:] = np.cumsum(is_boundary)
    return flight


def _fill_by_flight(column: Array, flight: Array) -> Array:
    """Return `column` with missing values filled forwards, and then backwards, within a flight."""
    known = np.flatnonzero(is_present(column))
    if len(known) in (0, len(column)):
        return column
    following = np.searchsorted(known, np.arange(len(column)), "right")
    before, after = known[np.maximum(following - 1, 0)], known[following.clip(max=len(known) - 1)]
    source = np.where(flight[before] == flight, before, after)
    return np.where(flight[source] == flight, column[source], column)
