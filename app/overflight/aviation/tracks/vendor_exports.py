"""Track tables of other programs, identified by their headers, with their documented units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import polars as pl

from overflight.aviation.tracks.adsb_json import MIN_MILLISECOND_TIMESTAMP
from overflight.aviation.tracks.continuity import THINNED_GAP_S
from overflight.aviation.tracks.fields import POSITIONS
from overflight.aviation.tracks.outliers import JOIN_S
from overflight.formats.cells import cast_to_text, normalize_cells
from overflight.formats.column_matching import find_column, match_columns
from overflight.formats.numbers import has_thousands_separators
from overflight.formats.raw_table import RawTable
from overflight.formats.table import ReadOptions

_MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class ExportFormat:
    name: str
    required_headers: tuple[str, ...]  # with | between alternatives
    columns: Mapping[str, str]  # field -> HEADER[:UNIT], with | between alternatives
    convert_cells: Callable[[RawTable, str], RawTable] = lambda table, source_name: table
    max_gap_s: float | None = None


def find_export(table: RawTable) -> ExportFormat | None:
    """Return the first format whose required headers are all in `table`, or None."""
    for export in _EXPORTS:
        if all(_find_first_column(table, choices) for choices in export.required_headers):
            return export
    return None


def apply_export(
    export: ExportFormat | None, table: RawTable, source: str, options: ReadOptions
) -> tuple[RawTable, ReadOptions]:
    """Return the table and options with which to read `export`. The user's `options` come first."""
    if export is None:
        return _add_ground_flag(table, options), options
    table = export.convert_cells(table, source)
    # A column under a field's own name is in that field's unit. OpenSky's `time` is the exception:
    # it is not the position's.
    explicit = {*options.constants, *table.headers} - {"time"}
    columns = {
        field: column
        for field, choices in export.columns.items()
        if field not in explicit and (column := _find_first_column(table, choices))
    }
    for field, header in options.columns.items():
        # Naming one of the format's columns without a unit keeps the format's unit.
        choices = export.columns.get(field, "").split("|")
        documented = (c for c in choices if header and _is_same_column(table, header, c))
        columns[field] = _find_first_column(table, next(documented, "")) or header
    constants = dict(options.constants)
    if export.max_gap_s and "max_gap_s" not in {*explicit, *columns}:
        constants["max_gap_s"] = str(export.max_gap_s)
    options = replace(options, columns=columns, constants=constants)
    return _add_ground_flag(table, options), options


def parse_numbers(table: RawTable, header: str) -> pl.Series:
    """Return the numbers under `header`, with null for other cells and if there is no column."""
    return _get_cells(table, header).cast(pl.Float64, strict=False)


def _get_cells(table: RawTable, header: str) -> pl.Series:
    if column := find_column(table, header):
        return cast_to_text(table.frame[column]).str.strip_chars().replace("", None)
    return pl.Series(header, dtype=pl.String).clear(table.frame.height)


def _is_same_column(table: RawTable, header: str, choice: str) -> bool:
    column = find_column(table, header)
    return column is not None and column == find_column(table, choice.partition(":")[0])


def _find_first_column(table: RawTable, choices: str) -> str | None:
    for choice in choices.split("|"):
        header, colon, unit = choice.partition(":")
        if header and (column := find_column(table, header)):
            return column + colon + unit
    return None


def _set_columns(table: RawTable, **columns: pl.Series) -> RawTable:
    """Return `table` with these columns, replacing any with the same header."""
    columns = {find_column(table, header) or header: cells for header, cells in columns.items()}
    headers = {**table.headers, **{name: name for name in columns if name not in table.headers}}
    return replace(table, frame=table.frame.with_columns(**columns), headers=headers)


def _add_ground_flag(table: RawTable, options: ReadOptions) -> RawTable:
    """Receivers write "ground" instead of an altitude, and so do the tables made from them."""
    matches = match_columns(table, POSITIONS, options)
    if "altitude_m" not in matches or "on_ground" in matches:
        return table
    cells = table.frame[matches["altitude_m"].column]
    if cells.dtype != pl.String or not (is_ground := cells.is_in(_GROUND_WORDS)).any():
        return table
    return _set_columns(table, on_ground=is_ground.fill_null(False))


def _convert_flightradar24(table: RawTable, source: str) -> RawTable:
    """It has "lat,lon" in one cell, 0 ft for the ground, and no name for the airframe."""
    position, altitude, callsign = (
        table.frame[find_column(table, header) or header]
        for header in ("position", "altitude", "callsign")
    )
    coordinates = cast_to_text(position).str.splitn(",", 2).struct.unnest()
    if has_thousands_separators(altitude):  # it counts whole feet, so 1.100 is 1100
        altitude = altitude.str.replace_all(".", "", literal=True)
    fallback_name = source[-_MAX_NAME_LENGTH:]  # identifies a flight with no callsign
    added = {
        "latitude": coordinates[:, 0],
        "longitude": coordinates[:, 1],
        "on_ground": normalize_cells(altitude).cast(pl.Float64, strict=False) == 0,
        "icao24": normalize_cells(callsign).forward_fill().backward_fill().fill_null(fallback_name),
    }
    added = {name: cells for name, cells in added.items() if not find_column(table, name)}
    return _set_columns(table, altitude=altitude, **added)


def _convert_granular(table: RawTable, _: str) -> RawTable:
    """Its times end in `Z.400`, its addresses start with `0x`, and `on_ground` is A or G."""
    network_time, receiver_time = (
        _get_cells(table, header).str.replace(r"Z(\.\d+)$", "${1}Z")
        for header in ("network_time", "receiver_time")
    )
    return _set_columns(
        table,
        network_time=network_time,
        receiver_time=receiver_time.fill_null(network_time),
        hex=_get_cells(table, "hex").str.strip_prefix("0x"),
        on_ground=_get_cells(table, "on_ground").replace({"A": "false", "G": "true"}),
    )


def _convert_receiver_rows(table: RawTable, _: str) -> RawTable:
    """A position is `seen_pos` seconds older than `now`, and may have only a geometric altitude."""
    columns = {}
    now = parse_numbers(table, "now")
    if find_column(table, "seen_pos") and 0 < now.count() == _get_cells(table, "now").count():
        now_s = now.zip_with(now < MIN_MILLISECOND_TIMESTAMP, now / 1000)
        columns["now"] = (now_s - parse_numbers(table, "seen_pos").fill_null(0)).round(3)
    if find_column(table, "alt_baro") and find_column(table, "alt_geom"):
        columns["alt_baro"] = _get_cells(table, "alt_baro").fill_null(_get_cells(table, "alt_geom"))
    return _set_columns(table, **columns)


_GROUND_WORDS = ["ground", "Ground", "GROUND", "GND"]
# The traffic library has ft and kt. pyopensky uses the same headers for m and m/s.
TRAFFIC = ExportFormat(
    "the traffic library's table",
    ("timestamp", "icao24|flight_id", "latitude", "altitude", "groundspeed|vertical_rate"),
    {
        "time": "timestamp:utc",
        "altitude_m": "altitude:ft|geoaltitude:ft",
        "speed_mps": "groundspeed:kt",
    },
)
_EXPORTS = (
    TRAFFIC,
    # A state vector is written every second, and repeats the last position until a new one.
    ExportFormat(
        "OpenSky state vectors",
        ("icao24", "baroaltitude|geoaltitude", "velocity|lastposupdate|time_position"),
        {
            "time": "lastposupdate:utc|time_position:utc|time:utc",
            "altitude_m": "baroaltitude:m|geoaltitude:m",
            "speed_mps": "velocity:m/s",
        },
    ),
    ExportFormat(
        "Flightradar24 CSV",
        ("timestamp|utc", "callsign", "position", "altitude", "speed", "direction"),
        {
            "time": "timestamp:utc|utc:utc",
            "altitude_m": "altitude:ft",
            "speed_mps": "speed:kt",
            "track_deg": "direction",
        },
        _convert_flightradar24,
        THINNED_GAP_S,
    ),
    ExportFormat(
        "Flightradar24 granular CSV",
        ("network_time", "hex", "altitude", "speed"),
        {
            "time": "receiver_time:utc|network_time:utc",
            "altitude_m": "altitude:ft",
            "speed_mps": "speed:kt",
        },
        _convert_granular,
        JOIN_S,
    ),
    ExportFormat(
        "readsb's or dump1090's aircraft as rows",
        ("alt_baro|alt_geom|seen_pos",),
        {
            "time": "now:utc",
            "altitude_m": "alt_baro:ft|alt_geom:ft|altitude:ft",
            "speed_mps": "gs:kt|speed:kt",
            "aircraft_type": "t",
        },
        _convert_receiver_rows,
    ),
)
