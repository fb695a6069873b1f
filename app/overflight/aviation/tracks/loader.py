"""Track files of any supported format to cleaned tracks: format detection and unit checks."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import polars as pl

from overflight.aviation.tracks import adsb_json, basestation, so6
from overflight.aviation.tracks.adsb_json import PositionReport
from overflight.aviation.tracks.cleaning import Tracks, clean_tables
from overflight.aviation.tracks.fields import POSITIONS
from overflight.aviation.tracks.unit_evidence import (
    POSITION_EVIDENCE,
    compute_speed_misfit,
    infer_altitude_unit,
    sample_steps,
)
from overflight.aviation.tracks.vendor_exports import (
    TRAFFIC,
    apply_export,
    find_export,
    parse_numbers,
)
from overflight.aviation.tracks.xml_tracks import ROOT_TAG, read_xml_tracks
from overflight.errors import Message
from overflight.formats.chunks import RawChunks, iterate_blocks, read_raw_chunks
from overflight.formats.column_matching import build_column_option, match_columns, quote_names
from overflight.formats.content import check_shape, transcode_to_utf8
from overflight.formats.conversion import ColumnConverter
from overflight.formats.loader import convert_table, prefix_errors
from overflight.formats.plausibility import check_unit_evidence
from overflight.formats.raw_table import RawTable
from overflight.formats.readers import read_raw_table
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.units import FOOT_M, KNOT_MPS, find_unit
from overflight.schema.validation import InputError

_SUPPORTED_FORMATS = Message(
    "track_formats",
    "The track formats are a table with time, icao24, latitude, longitude and altitude_m; OpenSky "
    "state vectors and REST; the traffic library and pyopensky; readsb and dump1090 JSON; SBS "
    "BaseStation; Flightradar24 CSV, granular CSV and playback JSON; EUROCONTROL SO6; KML with "
    "gx:Track, as from FlightAware; and GPX",
)
_STEP_SCHEMA = replace(POSITIONS, unit_evidence=POSITION_EVIDENCE)  # for rows from `sample_steps`
_FIELDS_WITH_UNITS = ("altitude_m", "speed_mps")
_MAX_EVIDENCE_ROWS = 200_000
_SPEED_HEADER = re.compile(r"(?i)speed|spd|veloc|(?<![a-z])(?:gs|sog)(?![a-z])")
_VERTICAL_RATE_HEADERS = ("vertical_rate", "vertrate", "vert_rate", "vertical_speed", "vspeed")
_HEAD_BYTES = 8000
_MAX_BUFFERED_REPORTS = 100_000
_XML_START = re.compile(rb"\s*<[?!\w]")


def load_tracks(sources: Sequence[InputFile], options: ReadOptions | None = None) -> Tracks:
    """Return the flights in `sources`. Cleaning them as they are read halves the memory."""
    if not sources:
        raise InputError("no_file", "no file was given")
    options = replace(options or ReadOptions(), keep_raw=False)
    return clean_tables(_enforce_row_limit(_read_sources(sources, options), options))


def _enforce_row_limit(tables: Iterator[Table], options: ReadOptions) -> Iterator[Table]:
    row_count = 0
    for table in tables:
        with prefix_errors("tracks"):
            check_shape(row_count := row_count + len(table.rows), 0, options)
        yield table


def _read_sources(sources: Sequence[InputFile], options: ReadOptions) -> Iterator[Table]:
    buffer = _ReportBuffer(options)
    for source in sources:
        with prefix_errors(source.name):
            yield from _read_source(source, buffer, may_skip=len(sources) > 1)
    if buffer.format_names or buffer.skipped_names:
        table = buffer.flush()
        if names := buffer.skipped_names:
            template = "Skipped {count:,} receiver files with no tracks: {names}"
            note = Message(
                "skipped_files", template, count=len(names), names=quote_names(names[:10])
            )
            table = replace(table, notes=[*table.notes, note])
        yield table


@dataclass
class _ReportBuffer:
    """A receiver writes a small file every second, so many files are converted as one table."""

    options: ReadOptions
    reports: list[PositionReport] = field(default_factory=list)
    origins: list[tuple[str, Array]] = field(default_factory=list)
    format_names: dict[str, None] = field(default_factory=dict)
    skipped_names: list[str] = field(default_factory=list)

    def add(self, source: str, format_name: str, reports: list[PositionReport]) -> Iterator[Table]:
        """Buffer `reports`, and yield a table if the buffer is full."""
        self.reports += reports
        self.origins.append((source, np.arange(len(reports)) + 1))
        self.format_names[format_name] = None
        if len(self.reports) >= _MAX_BUFFERED_REPORTS:
            yield self.flush()

    def flush(self) -> Table:
        """Return the buffered reports as a table, and empty the buffer."""
        types = dict.fromkeys(PositionReport._fields, pl.Float64()) | {"on_ground": pl.Boolean()}
        texts = dict.fromkeys(("icao24", "callsign", "aircraft_type"), pl.String())
        frame = pl.DataFrame(list(map(tuple, self.reports)), {**types, **texts}, orient="row")
        # The format fixes the columns and their units, so the user can only set constants.
        units = {"altitude_m": "altitude_m:m", "speed_mps": "speed_mps:m/s"}
        columns = {name: text for name, text in units.items() if name not in self.options.constants}
        options = replace(self.options, columns=columns)
        table = convert_table(RawTable.from_frame(frame), "the reports", POSITIONS, options)
        notes = [*map(_build_format_note, self.format_names), *table.notes]
        table = replace(table, origins=self.origins, notes=notes, mappings=())
        self.reports, self.origins = [], []
        return table


def _read_source(source: InputFile, buffer: _ReportBuffer, *, may_skip: bool) -> Iterator[Table]:
    """Yield the tables of `source`. Formats that are not tables go through `buffer`."""
    options, name = buffer.options, source.name
    if may_skip and adsb_json.RECEIVER_FILE_NAME.search(name):
        buffer.skipped_names.append(name)
        return
    remaining = iterate_blocks(source, options)
    blocks = chain([first := next(remaining)], remaining)
    head = first[:_HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    if adsb_json.FEED.match(head):
        for document in adsb_json.iterate_documents(b"".join(blocks), options):
            yield from buffer.add(name, *adsb_json.parse_document(document))
    elif may_skip and adsb_json.RECEIVER_STATUS.match(head):
        buffer.skipped_names.append(name)
    elif basestation.MESSAGE.search(head):
        yield from _read_basestation(name, blocks, options)
    elif so6.FIRST_LINE.match(head):
        data = transcode_to_utf8(b"".join(blocks), options.encoding)
        check_shape(data.count(b"\n"), len(PositionReport._fields), options)
        yield from buffer.add(name, so6.NAME, so6.read_so6(data.decode()))
    elif ROOT_TAG.match(head):
        data = b"".join(blocks).removeprefix(codecs.BOM_UTF8)
        yield from buffer.add(name, *read_xml_tracks(data, name, options))
    elif _XML_START.match(head):
        template = "is XML or HTML in no known track format. {formats}"
        raise InputError("unknown_track_format", template, formats=_SUPPORTED_FORMATS)
    elif adsb_json.COLUMN_ORIENTED.match(head):
        data = adsb_json.convert_columns_to_rows(b"".join(blocks), options)
        raw = read_raw_table(data, POSITIONS, options)
        yield from _read_tables(RawChunks([raw]), name, options)
    else:
        yield from _read_tables(read_raw_chunks(source, blocks, POSITIONS, options), name, options)


def _read_basestation(
    source: str, blocks: Iterator[bytes], options: ReadOptions
) -> Iterator[Table]:
    line_offset = 0
    for block in blocks:
        raw = basestation.read_messages(block.removeprefix(codecs.BOM_UTF8), line_offset, options)
        table = convert_table(raw, source, POSITIONS, options)
        yield replace(table, notes=[_build_format_note(basestation.NAME), *table.notes])
        line_offset += block.count(b"\n")


def _read_tables(chunks: RawChunks, source: str, options: ReadOptions) -> Iterator[Table]:
    """Yield a table for each chunk. The units and the date order are decided once for the file."""
    raw_chunks = iter(chunks.tables)
    first_raw = next(raw_chunks)
    sample = chunks.read_sample() if chunks.read_sample else first_raw
    export = find_export(sample)
    converted, sample_options = apply_export(export, sample, source, options)
    _check_coordinates(converted, sample_options)

    def read_chunk(raw: RawTable, chunk_options: ReadOptions) -> Table:
        raw, chunk_options = apply_export(
            export, _add_absent_columns(raw, sample), source, chunk_options
        )
        return convert_table(raw, source, POSITIONS, chunk_options)

    matches = match_columns(converted, POSITIONS, sample_options)
    has_unstated_unit = any(
        name in matches and not matches[name].unit for name in _FIELDS_WITH_UNITS
    )
    columns, chunk_options = None, options
    if chunks.read_sample or has_unstated_unit:
        columns = ColumnConverter(converted, POSITIONS, sample_options)
        chunk_options = columns.get_resolved_options() if chunks.read_sample else options
    first_table = read_chunk(first_raw, chunk_options)
    # Steps come from the first chunk, because the rows of `sample` are too far apart in time.
    if columns and has_unstated_unit:
        steps = _sample_chunk(first_raw, first_table)
        _check_units(steps, columns, _has_unused_knots(first_raw, first_table))
    if export is TRAFFIC and (metric := _find_metric_columns(first_raw, first_table, options)):
        export = replace(TRAFFIC, name="pyopensky's table, since the values are metric")
        chunk_options = replace(chunk_options, columns={**chunk_options.columns, **metric})
        first_table = read_chunk(first_raw, chunk_options)
    notes = [
        Message(note.code, "{source}: {note}", source=source, note=note)
        for note in (columns.notes if columns and chunks.read_sample else ())
    ]
    format_notes = [_build_format_note(export.name)] if export else []
    for table in chain([first_table], (read_chunk(raw, chunk_options) for raw in raw_chunks)):
        all_notes = [*format_notes, *table.notes, *notes]
        yield replace(table, notes=all_notes, warnings=[*table.warnings, *notes])


def _build_format_note(format_name: str) -> Message:
    return Message("track_format", "Read as {format}.", format=format_name)


def _add_absent_columns(raw: RawTable, sample: RawTable) -> RawTable:
    """Return `raw` with every column of `sample`. JSON may omit a key from a whole chunk."""
    absent = {c: header for c, header in sample.headers.items() if c not in raw.headers}
    frame = raw.frame.with_columns(pl.lit(None, pl.String).alias(column) for column in absent)
    return replace(raw, frame=frame, headers={**raw.headers, **absent})


def _check_coordinates(raw: RawTable, options: ReadOptions) -> None:
    """Raise InputError if `raw` is a nested JSON document, which no column option can read."""
    if raw.format != "jsonl" or "latitude" in match_columns(raw, POSITIONS, options):
        return
    texts = (cells for cells in raw.frame.head(1) if cells.dtype == pl.String)
    if any(cells.str.contains(r"^(?:\[\s*[\[{\]]|\{)").any() for cells in texts):
        template = "is nested JSON in no known track format. {formats}"
        raise InputError("unknown_track_format", template, formats=_SUPPORTED_FORMATS)


def _sample_chunk(raw: RawTable, table: Table) -> RecordBatch:
    head = replace(raw, frame=raw.frame.head(_MAX_EVIDENCE_ROWS))
    rates = pl.select(pl.coalesce(parse_numbers(head, name) for name in _VERTICAL_RATE_HEADERS))
    positions = table.rows.take(slice(_MAX_EVIDENCE_ROWS))
    return sample_steps(positions.replace(vertical_rate=rates.to_series().to_numpy()))


def _find_metric_columns(raw: RawTable, table: Table, options: ReadOptions) -> dict[str, str]:
    """Return column options for the columns that `table` has in ft or kt, but that are metric.

    A column whose values do not determine its unit follows the other.
    """
    sample = _sample_chunk(raw, table)
    matches = match_columns(raw, POSITIONS, options)
    headers = {mapping.field: mapping.header for mapping in table.mappings}
    unstated = {
        name
        for name in _FIELDS_WITH_UNITS
        if headers.get(name) and not (name in matches and matches[name].unit)
    }
    speed_unit = altitude_unit = None
    if "speed_mps" in unstated:
        for unit, factor in (("kt", 1), ("m/s", 1 / KNOT_MPS)):
            if compute_speed_misfit(sample.replace(speed_mps=factor * sample["speed_mps"])) <= 2:
                speed_unit = unit
    if "altitude_m" in unstated:
        numbers = sample.replace(altitude_m=sample["altitude_m"] / FOOT_M)
        altitude_unit = infer_altitude_unit(numbers, {"kt": "ft", "m/s": "m"}.get(speed_unit or ""))
    is_metric = {
        "altitude_m": altitude_unit == "m",
        "speed_mps": speed_unit == "m/s" if speed_unit else altitude_unit == "m",
    }
    return {
        name: f"{headers[name]}:{POSITIONS.by_name[name].unit}"
        for name in unstated
        if is_metric[name]
    }


def _has_unused_knots(raw: RawTable, table: Table) -> bool:
    """Return whether an unused speed column, read as knots, agrees with the distance flown."""
    speeds = (parse_numbers(raw, c).to_numpy() for c in table.unused if _SPEED_HEADER.search(c))
    tables = (replace(table, rows=table.rows.replace(speed_mps=s * KNOT_MPS)) for s in speeds)
    return any(compute_speed_misfit(_sample_chunk(raw, candidate)) <= 1 for candidate in tables)


def _check_units(steps: RecordBatch, columns: ColumnConverter, has_unused_knots: bool) -> None:
    """Raise InputError if `steps` contradict the unit assumed for a column that states none."""
    check_unit_evidence(_STEP_SCHEMA, steps, columns)
    altitude, speed = (columns.matches.get(name) for name in _FIELDS_WITH_UNITS)
    if altitude is None or altitude.unit:
        return
    unit = infer_altitude_unit(steps, None)
    is_in_knots = find_unit(speed.unit or "") is find_unit("kt") if speed else has_unused_knots
    if unit == "ft" or (unit is None and is_in_knots):
        field = POSITIONS.by_name["altitude_m"]
        cause = "the vertical rate is in ft/min" if unit else "the speed is in knots"
        raise InputError(
            "ambiguous_unit",
            "the column {column!r} states no unit, and {cause}. Add {feet}, or {metres} if that "
            "is right",
            column=altitude.column,
            cause=cause,
            feet=build_column_option(field, altitude.column, "ft"),
            metres=build_column_option(field, altitude.column, "m"),
        )
