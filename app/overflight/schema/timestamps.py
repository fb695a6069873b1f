"""Times as columns: seconds since 1970, beside the offset from UTC that each was written with.

A time written with no zone has NaN for its offset, and its seconds read its wall clock as UTC.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from operator import sub
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from overflight.schema.batch import Array, RecordBatch
from overflight.schema.validation import InputError

UTC_OFFSET = "utc_offset_s"
HOUR_S = 3600
DAY_S = 24 * HOUR_S
YEARS = range(1900, 2200)
_EPOCH = datetime(1970, 1, 1)
FIRST_S, END_S = ((datetime(y, 1, 1) - _EPOCH).total_seconds() for y in (YEARS.start, YEARS.stop))
_MIN_VECTORIZED_COUNT = 24  # below it, numpy's fixed cost dominates
# Python's parser accepts more, and reads 2025-03-23-05:00 as five o'clock.
ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_COMMON_SHAPE = re.compile(rb"(0000-00-00[T ]00:00(?::00(?:\.0{1,6})?)?)(Z|[+-]00:00|)\n")


def load_zone(name: str) -> ZoneInfo:
    """Return the IANA zone `name`, or raise InputError."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        template = "timezone must be an IANA name such as Europe/Amsterdam or UTC; got {name!r}"
        raise InputError("unknown_zone", template, name=name) from None


def parse_times(texts: Sequence[Any]) -> tuple[Array, Array]:
    """Return the seconds and offsets of `texts`, with NaN where `ISO_TIME` does not match."""
    parsed = None
    if len(texts) >= _MIN_VECTORIZED_COUNT:
        with suppress(ValueError, TypeError):
            parsed = _parse_uniform(texts)
    seconds, offsets = parsed or _parse_individually(texts)
    is_out_of_range = (seconds < FIRST_S) | (seconds >= END_S)
    seconds[is_out_of_range] = offsets[is_out_of_range] = np.nan
    return seconds, offsets


def format_times(seconds: Sequence[float] | Array, offset_s: float = 0.0) -> list[str]:
    """Return ISO 8601 text at `offset_s` from UTC, or with no zone if it is NaN."""
    suffix = format_utc_offset(offset_s)
    clock_s = np.asarray(seconds, float) + (offset_s if suffix else 0.0)
    # As bytes, numpy writes twice as fast. Each time takes 26 of them, and a null follows.
    block = np.rint(clock_s * 1e6).astype("datetime64[us]").astype("S27").tobytes().decode()
    return block.replace(".000000", "").replace("\0", f"{suffix}\n").splitlines()


def format_utc_offset(offset_s: float) -> str:
    """Return the ISO 8601 suffix: "Z", "+01:00", or "" for NaN."""
    if math.isnan(offset_s):
        return ""
    zoned = _EPOCH.replace(tzinfo=timezone(timedelta(seconds=offset_s)))
    return zoned.isoformat().removeprefix(_EPOCH.isoformat()) if offset_s else "Z"


def find_modal_offset(rows: RecordBatch) -> float:
    """Return the most frequent UTC offset in seconds, or NaN if no time has a zone."""
    offsets, counts = np.unique(rows[UTC_OFFSET][rows.is_present(UTC_OFFSET)], return_counts=True)
    return float(offsets[counts.argmax()]) if len(offsets) else np.nan


def compute_local_seconds(rows: RecordBatch, offset_s: float = np.nan) -> Array:
    """Return each time as seconds on a local clock, which give the hour and the weekday.

    A model passes its training rows' `find_modal_offset`, so that one instant gets one prediction
    in any zone. If `offset_s` is NaN, each time keeps the offset that it was written with.
    """
    offsets = rows[UTC_OFFSET]
    target_offsets = offsets if np.isnan(offset_s) else offset_s
    return rows["time"] + np.where(np.isnan(offsets), 0.0, target_offsets)


def _parse_uniform(texts: Sequence[str]) -> tuple[Array, Array] | None:
    """Parse `texts` as one block of bytes. Return None unless they differ in digits alone."""
    block = "\n".join(texts).encode() + b"\n"
    shapes = block.translate(_DIGITS_TO_ZERO)
    shape = _COMMON_SHAPE.match(shapes)
    if shape is None or shapes != shape[0] * len(texts):
        return None
    clock, suffix = shape.groups()
    lines = np.frombuffer(block, [("clock", f"S{len(clock)}"), ("suffix", "u1", len(suffix) + 1)])
    offsets = np.full(len(texts), 0.0 if suffix else np.nan)
    if len(suffix) > 1:
        digits = lines["suffix"][:, [1, 2, 4, 5]] - ord("0")
        offsets += digits @ np.array([36_000, 3600, 600, 60])
        if offsets.max() >= DAY_S or digits[:, 2].max() > 5:
            return None
        offsets = 0 - offsets if suffix.startswith(b"-") else offsets
    microseconds = lines["clock"].astype("datetime64[us]").view(np.int64)
    return (microseconds - (offsets.astype(np.int64) * 10**6 if suffix else 0)) / 1e6, offsets


def _parse_individually(texts: Sequence[Any]) -> tuple[Array, Array]:
    try:
        is_iso = all(map(ISO_TIME.fullmatch, texts))
        datetimes = list(map(datetime.fromisoformat if is_iso else _parse_datetime, texts))
    except (ValueError, TypeError):
        datetimes = list(map(_parse_datetime, texts))
    deltas = list(map(datetime.utcoffset, datetimes))
    offsets_s = {delta: np.nan if delta is None else delta.total_seconds() for delta in set(deltas)}
    epochs = {delta: _EPOCH if delta is None else _EPOCH.replace(tzinfo=UTC) for delta in offsets_s}
    elapsed = map(sub, datetimes, map(epochs.__getitem__, deltas))
    seconds = np.fromiter(map(timedelta.total_seconds, elapsed), float, len(texts))
    return seconds, np.fromiter(map(offsets_s.__getitem__, deltas), float, len(texts))


def _parse_datetime(text: str | None) -> datetime:
    try:
        return datetime.fromisoformat(text) if text and ISO_TIME.fullmatch(text) else datetime.min
    except ValueError:
        return datetime.min
