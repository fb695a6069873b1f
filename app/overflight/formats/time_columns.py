"""Time columns: local date formats, numeric times, and dates with a separate time of day.

The result is seconds and UTC offsets, as described in `schema.timestamps`.
"""

import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from overflight.errors import Joined, Message, Option
from overflight.formats.cells import (
    AmbiguousColumnError,
    ParsedColumn,
    cast_to_text,
    map_distinct,
    normalize_cells,
)
from overflight.formats.zones import parse_utc_offset
from overflight.schema.batch import Array, Mask
from overflight.schema.timestamps import DAY_S, END_S, FIRST_S, ISO_TIME, parse_times

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
TIME_UNITS = (*_TICKS_PER_SECOND, "excel", "utc")
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_EPOCH = date(1970, 1, 1)
_EXCEL_EPOCH_DAYS = (date(1899, 12, 30) - _EPOCH).days
_MIN_EPOCH_S = 1e8  # March 1973
_MONTH_NAMES = (
    "january januar janvier enero januari janeiro gennaio ene",
    "february februar février febrero februari fevereiro febbraio fev févr",
    "march märz mars marzo maart março mrz mär mrt",
    "april avril abril aprile abr avr",
    "may mai mayo mei maio maggio",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio juil",
    "august août agosto augustus ago",
    "september septembre septiembre setembro settembre sept set",
    "october oktober octobre octubre outubro ottobre okt out",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dezembro dicembre dez dic déc",
)
_MONTHS = {
    name: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in (names[:3], *names.split())
}
_COMPACT = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:[0-2]\d(?:[0-5]\d){0,2})?$"
_ROUNDED = r"^\d[.,]\d{1,5}E\+\d+$"  # 1.74274E+12: Excel has rounded it to a few hours
_REWRITES = (  # insert missing separators and minutes
    (r"^(\d{4})(\d\d)(\d\d)(?:[T_ -]?(\d{2,6}))?(\D.*)?$", "$1-$2-$3 $4$5"),
    (r"^(\d+[-./]\d+[-./]\d+)[T ](\d\d)(\d\d)(\d\d)(\D|$)", "$1 $2:$3:$4$5"),
    (r"^(\d+[-./]\d+[-./]\d+)[T ](\d\d)(\d\d)(\D|$)", "$1 $2:$3$4"),
    (r"^(\d+[-./]\d+[-./]\d+)[T ](\d\d?)( ?[A-Za-z]|$)", "$1 $2:00$3"),
    (r"^(\D+\d\d?) (\d\d:.*) (\d{4})$", "$1 $3 $2"),  # as C's ctime writes it
)
_TIME_OF_DAY = (
    r"(?<hour>\d\d?)[:.h](?<minute>[0-5]\d)(?:[:.](?<second>[0-5]\d(?:[.,]\d+)?))?"
    r" *(?:(?<half>[ap])\.? ?m\.?)? *(?<zone>[a-z+-].*)?"
)
_DATE_AND_TIME = rf"(?i)^(?<date>.*?\d)(?:(?:[T_, ]+| at | - ){_TIME_OF_DAY})? *$"
_EXCEL_DAY_ZERO = r"^(?:1899-12-3[01]|1900-01-0[01])[T ]"
_COMPACT_CLOCK = r"(?:[01]\d|2[0-4])[0-5]\d(?:[0-5]\d)?Z?"
_MIDNIGHT = r"[T ]00?:00(?::00(?:\.0+)?)?$"


class _Times(NamedTuple):
    seconds: Array
    offsets: Array
    is_present: Mask  # the cells that are not blank
    date_order: str | None = None
    unit: str | None = None


def parse_time_column(
    cells: pl.Series, date_order: str | None, unit: str | None, zone: str | None
) -> ParsedColumn:
    """Return the times in `cells`, with the offsets that they were written with.

    `unit` is one of `TIME_UNITS`. `zone`, such as UTC+1, applies to the cells that have none.
    """
    seconds, offsets, is_present, date_order, epoch_unit = _parse_cells(cells, date_order, unit)
    zone = "UTC" if unit == "utc" else zone
    if zone and (is_naive := np.isnan(offsets)).any():
        offsets = np.where(is_naive, parse_utc_offset(zone), offsets)
        seconds = np.where(is_naive, seconds - parse_utc_offset(zone), seconds)
    else:
        zone = None
    is_invalid = ~((seconds >= FIRST_S) & (seconds < END_S))
    epoch = "Excel's days" if epoch_unit == "excel" else epoch_unit and f"{epoch_unit} since 1970"
    steps = tuple(filter(None, (epoch, _DATE_ORDERS.get(date_order or ""), zone)))
    seconds, offsets = (np.where(is_invalid, np.nan, column) for column in (seconds, offsets))
    return ParsedColumn(seconds, is_invalid & is_present, steps, offsets, date_order, epoch_unit)


def parse_independent_times(texts: Sequence[str | None], date_order: str | None) -> ParsedColumn:
    """As `parse_time_column`, for JSON strings, each of which may come from a different client.

    One text is no evidence for another's date order, so an ambiguous date is unparsable without
    `date_order`. A string of digits is not read as a count since 1970.
    """
    seconds, offsets = parse_times(texts)
    is_unparsable = np.zeros(len(texts), bool)
    if indices := [i for i in np.isnan(seconds).nonzero()[0].tolist() if texts[i] is not None]:
        text = normalize_cells(pl.Series([texts[index] for index in indices], dtype=pl.String))
        orders = [date_order] if date_order else _DATE_ORDERS
        readings = np.array([_parse_text_times(text, order)[:2] for order in orders])
        earliest_s, text_offsets = np.fmin.reduce(readings)
        is_count = (text.str.contains(r"^\d+$") & ~text.str.contains(_COMPACT)).fill_null(True)
        is_valid = (earliest_s == np.fmax.reduce(readings)[0]) & ~is_count.to_numpy()
        is_valid &= (earliest_s >= FIRST_S) & (earliest_s < END_S)
        seconds[indices] = np.where(is_valid, earliest_s, np.nan)
        offsets[indices] = np.where(is_valid, text_offsets, np.nan)
        is_unparsable[indices] = ~is_valid & text.is_not_null().to_numpy()
    return ParsedColumn(seconds, is_unparsable, offsets=offsets)


def _parse_cells(cells: pl.Series, date_order: str | None, unit: str | None) -> _Times:
    if isinstance(cells.dtype, pl.Datetime):
        seconds = cells.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6
        offsets = np.full(len(cells), np.nan)
        if cells.dtype.time_zone:
            offset = cells.dt.base_utc_offset() + cells.dt.dst_offset()
            offsets = offset.dt.total_seconds().cast(pl.Float64).to_numpy()
        return _Times(seconds, offsets, cells.is_not_null().to_numpy())
    if cells.dtype == pl.String and (times := _parse_iso_times(cells)):
        return times
    text = cells if cells.dtype.is_numeric() else cast_to_text(cells)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        text = normalize_cells(text)
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_present = (text.is_not_null() & numbers.is_not_nan().fill_null(True)).to_numpy()
    if 2 * numbers.count() <= text.count() or (unit in (None, "utc") and _is_compact(text)):
        seconds, offsets, date_order = _parse_text_times(cast_to_text(text), date_order)
        return _Times(seconds, offsets, is_present, date_order)
    if text.dtype == pl.String:
        numbers = numbers.set(text.str.contains(_ROUNDED).fill_null(False), None)
    seconds, offsets, unit = _parse_numeric_times(numbers.to_numpy(), unit)
    return _Times(seconds, offsets, is_present, unit=unit)


def _is_compact(cells: pl.Series) -> bool:
    """Return whether the numbers are times with no separators, such as 202503231405."""
    return cast_to_text(cells.drop_nulls().head(1000)).str.contains(_COMPACT).all()


def _parse_iso_times(cells: pl.Series) -> _Times | None:
    """Return the times, or None unless all match `ISO_TIME`."""
    texts = cells.drop_nulls() if cells.has_nulls() else cells
    if texts.is_empty() or not ISO_TIME.fullmatch(texts[0]):
        return None
    parsed = parse_times(texts.to_list())
    if np.isnan(parsed[0]).any():
        return None
    is_present = cells.is_not_null().to_numpy() if cells.has_nulls() else np.ones(len(cells), bool)
    seconds, offsets = np.full((2, len(cells)), np.nan)
    seconds[is_present], offsets[is_present] = parsed
    return _Times(seconds, offsets, is_present)


def _parse_numeric_times(numbers: Array, unit: str | None) -> tuple[Array, Array, str]:
    """Return the seconds, the offsets and the unit of counts since an epoch."""
    if unit == "excel":
        days = np.clip(numbers, -1e9, 1e9) + _EXCEL_EPOCH_DAYS
        return np.round(days * DAY_S, 3), np.full(len(numbers), np.nan), unit
    explicit_unit = unit if unit in _TICKS_PER_SECOND else None
    unit = explicit_unit or _infer_epoch_unit(numbers)
    seconds = numbers / _TICKS_PER_SECOND[unit]
    # A small count is a sentinel or in another unit, unless the user's clock starts at zero.
    is_large, is_small = seconds >= _MIN_EPOCH_S, seconds < _MIN_EPOCH_S
    if not explicit_unit or np.count_nonzero(is_large) > np.count_nonzero(is_small):
        seconds = np.where(is_large, seconds, np.nan)
    return seconds, np.zeros(len(numbers)), unit


def _infer_epoch_unit(numbers: Array) -> str:
    """From 1973 to 2200 the units' ranges do not overlap, so the magnitude determines the unit."""
    is_present = ~np.isnan(numbers)
    days = numbers[is_present] + _EXCEL_EPOCH_DAYS
    if is_present.any() and days.min() > 0 and days.max() < END_S / DAY_S:
        reason = Message(
            "ambiguous_time_unit",
            "has {number:.10g}, which may be Excel's count of days. If it is, add {excel}; "
            "if it is not a time, add {ignore}",
            number=float(numbers[is_present][0]),
            excel=Option("column", "time=HEADER:excel"),
            ignore=Option("column", "time="),
        )
        raise AmbiguousColumnError(reason, int(is_present.argmax()))
    counts = {
        unit: np.count_nonzero((numbers >= _MIN_EPOCH_S * ticks) & (numbers < END_S * ticks))
        for unit, ticks in _TICKS_PER_SECOND.items()
    }
    return max(counts, key=counts.__getitem__)


def _parse_text_times(text: pl.Series, order: str | None) -> tuple[Array, Array, str | None]:
    """Return the seconds, the offsets and the date order of times in local formats."""
    rewritten = pl.first()
    for pattern, replacement in _REWRITES:
        rewritten = rewritten.str.replace(pattern, re.sub(r"\$(\d)", r"${\1}", replacement))
    groups = text.to_frame().select(rewritten.str.extract_groups(_DATE_AND_TIME))
    parts = groups.to_series().struct.unnest()
    hour, minute, second = (
        pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        for name in ("hour", "minute", "second")
    )
    meridiem = pl.col("half").str.to_lowercase()
    hour_24 = pl.when(hour <= 12).then(hour % 12 + 12 * (meridiem == "p"))
    clock_s = pl.when(meridiem.is_null()).then(hour).otherwise(hour_24) * 3600 + minute * 60
    clock_s += second.fill_null(0)
    day_s = pl.when(pl.col("hour").is_null()).then(0.0).when(clock_s <= DAY_S).then(clock_s)
    order = order or _infer_date_order(parts["date"])
    days = map_distinct(parts["date"], lambda date_text: _parse_date(date_text, order), float)
    wall_s = days * DAY_S + parts.select(day_s).to_series().to_numpy()
    offsets = map_distinct(parts["zone"], parse_utc_offset, float)
    return wall_s - np.where(np.isnan(offsets), 0.0, offsets), offsets, order


def _parse_date(text: str, order: str | None) -> float:
    """Return days since 1970, or NaN. `order` applies only if `text` does not determine it."""
    filler = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|de)\b"
    tokens = re.findall(r"\d+|[^\W\d]+", re.sub(filler, "", text[:60].lower()))
    if len(tokens) != 3:
        return np.nan
    if tokens[0] in _MONTHS:
        order = "mdy"
    elif len(tokens[0]) == 4:
        order = "ymd"
    elif tokens[1] in _MONTHS and (order != "ymd" or len(tokens[2]) == 4):
        order = "dmy"
    parts = dict(zip(order or "dmy", tokens, strict=True))
    try:
        year, month = int(parts["y"]), _MONTHS.get(parts["m"]) or int(parts["m"])
        if len(parts["y"]) == 2:
            year += 2000 if year < 69 else 1900  # the POSIX rule
        return (date(year, month, int(parts["d"])) - _EPOCH).days
    except (ValueError, OverflowError):
        return np.nan


def _infer_date_order(dates: pl.Series) -> str | None:
    """Return the only order that parses all `dates`, or None if no date depends on the order."""
    ambiguous = dates.filter(dates.str.contains(r"(?:^|\s)\d\d?[-./ ]+\d\d?[-./ ]+\d+$"))
    texts = ambiguous.unique(maintain_order=True).head(20_000).to_list()
    days = {o: np.array([_parse_date(text, o) for text in texts], float) for o in _DATE_ORDERS}
    is_valid = {order: ~np.isnan(days[order]) for order in days}
    if not (is_date := np.logical_or.reduce(list(is_valid.values()))).any():
        return None
    if orders := [order for order in days if is_valid[order][is_date].all()]:
        spans = {order: np.ptp(days[order][is_date]) for order in orders}
        if spans.get("ymd", 0) > 3 * min(spans.values()):
            orders.remove("ymd")  # days that are read as years spread a log over years
        is_conflict = is_date & np.any([days[o] != days[orders[0]] for o in orders], axis=0)
        if not is_conflict.any():
            return orders[0]
        code, template = "ambiguous_date_order", "has {text}, which may be {orders}. Add {options}"
    else:
        orders = [max(days, key=lambda order: is_valid[order].sum())]
        is_conflict = is_date & ~is_valid[orders[0]]
        code = "mixed_date_orders"
        template = "has {text}, which is not {orders}, as other dates are. Add {options}"
    text = texts[int(is_conflict.argmax())]
    names = Joined([_DATE_ORDERS[order] for order in orders], " or ")
    options = Joined([Option("date_order", order) for order in orders], " or ")
    reason = Message(code, template, text=text, orders=names, options=options)
    raise AmbiguousColumnError(reason, dates.index_of(text) or 0)


def is_clock_column(cells: pl.Series) -> bool:
    """Return whether most cells are times of day with no date."""
    sample = normalize_cells(cells.drop_nulls().head(50)).str.replace(_EXCEL_DAY_ZERO, "")
    is_clock = sample.str.contains(rf"(?i)^(?:{_TIME_OF_DAY}|{_COMPACT_CLOCK})$")
    return 2 * is_clock.sum() > is_clock.count()


def is_date_column(cells: pl.Series) -> bool:
    """Return whether no sampled cell has a time of day."""
    sample = normalize_cells(cells.gather_every(len(cells) // 200 + 1)).str.replace(_MIDNIGHT, "")
    return not sample.str.contains(r":|\d{9}").any()


def join_date_and_clock(dates: pl.Series, clocks: pl.Series) -> pl.Series:
    """Return each date and time of day as one text. Integers are hours, HHMM or HHMMSS."""
    clocks = normalize_cells(clocks).str.replace(_EXCEL_DAY_ZERO, "")
    if clocks.str.contains(r"^\d+$").all():
        numbers = clocks.cast(pl.Int64, strict=False)
        clocks = clocks.str.zfill(6 if (numbers > 2400).any() else 4 if (numbers > 24).any() else 2)
    # A missing time of day must make the cell unparsable, not midnight.
    return normalize_cells(dates).str.replace(_MIDNIGHT, "") + " " + clocks.fill_null("(no time)")
