"""SBS BaseStation messages, as receivers send them on port 30003.

A position, a velocity and a callsign each come in a message of a separate type. A multilateration
client's `MLAT` line has the cells of a position message.
"""

import re
from dataclasses import replace

import polars as pl

from overflight.aviation.tracks.outliers import JOIN_S
from overflight.errors import Message, Option
from overflight.formats.content import check_cell_count
from overflight.formats.raw_table import RawTable
from overflight.formats.table import ReadOptions
from overflight.schema.validation import InputError

NAME = "SBS BaseStation messages"
MESSAGE = re.compile(rb"(?:^|[\r\n])(?:MSG|MLAT), *\d,[^,\n]*,[^,\n]*, *~?\w{6},")
_CELLS = (
    *(
        "message",
        "message_type",
        "session",
        "aircraft",
        "icao24",
        "flight",
        "date",
        "clock",
        "log_date",
    ),
    *("log_clock", "callsign", "altitude_ft", "speed_kt", "track_deg", "latitude", "longitude"),
    *("climb", "squawk", "alert", "emergency", "ident", "on_ground"),
)
_TRUNCATED_LINE = Message("truncated_line", "the line is cut short")  # a key of `dropped`
_SURFACE_MESSAGE = "2"
_MAX_AGES_S = {"callsign": 600, "speed_kt": 30, "track_deg": 30}


def read_messages(text: bytes, line_offset: int, options: ReadOptions) -> RawTable:
    """Return a row for each position, with the aircraft's latest callsign, speed and track."""
    line_count = max(text.count(b"\r"), text.count(b"\n"))
    check_cell_count(line_count * len(_CELLS), options)
    messages = text.splitlines()
    cells = pl.read_csv(
        b"\n".join([",".join(_CELLS).encode(), *messages, b""]),
        infer_schema=False,
        quote_char=None,
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    )
    generated = pl.col("date") + " " + pl.col("clock")
    logged = pl.col("log_date") + " " + pl.col("log_clock")
    timestamp = pl.col("time").str.to_datetime("%Y/%m/%d %H:%M:%S%.f", strict=False)
    # A line that is truncated in the middle of its longitude has no cells after it.
    is_complete = pl.Series(
        [line.count(b",") >= _CELLS.index("climb") for line in messages], dtype=pl.Boolean
    )
    positions = (
        cells.with_columns(pl.all().str.strip_chars().replace("", None))
        .with_row_index("line", line_offset + 1)
        .with_columns(time=pl.coalesce(generated, logged), is_complete=is_complete)
        .with_columns(timestamp=timestamp)
        .with_columns(_fill_forward(name, seconds) for name, seconds in _MAX_AGES_S.items())
        .filter(pl.any_horizontal(pl.col("latitude", "longitude").is_not_null()))
    )
    if positions.height and not positions["time"].count():
        raise InputError(
            "missing_timestamps",
            "these {format} have no dates or times (cells 7 to 10 are empty). Record them with a "
            "program that timestamps each message, such as dump1090",
            format=NAME,
        )
    if positions.height and not options.timezone:
        raise InputError(
            "zone_required",
            "the times of {format} have no zone. readsb writes UTC: add {utc}. dump1090 writes "
            "the receiver's clock: add {timezone} with that clock's zone. The airport's zone is a "
            "separate option, {local_timezone}",
            format=NAME,
            utc=Option("timezone", "UTC"),
            timezone=Option("timezone"),
            local_timezone=Option("local_timezone"),
        )
    frame = positions.select(
        *("time", "icao24", "latitude", "longitude", *_MAX_AGES_S),
        pl.col("altitude_ft").str.strip_suffix("H"),  # dump1090's suffix for a satellite altitude
        on_ground=pl.col("on_ground").is_in(["-1", "1"])
        | (pl.col("message_type") == _SURFACE_MESSAGE),
        max_gap_s=JOIN_S,
    )
    corrupt_lines = dict.fromkeys(positions.filter(~pl.col("is_complete"))["line"], _TRUNCATED_LINE)
    lines = positions["line"].to_numpy()
    return replace(
        RawTable.from_frame(frame, "csv"), lines=lines, line_errors=corrupt_lines, numbering="line"
    )


def _fill_forward(name: str, max_age_s: int) -> pl.Expr:
    """Return the column `name`, filled with the aircraft's last value of at most `max_age_s`."""
    column = pl.col(name)
    reported_at = pl.when(column.is_not_null()).then("timestamp").forward_fill().over("icao24")
    is_fresh = (pl.col("timestamp") - reported_at).dt.total_seconds().abs() <= max_age_s
    return column.fill_null(pl.when(is_fresh).then(column.forward_fill().over("icao24")))
