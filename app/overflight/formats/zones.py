"""Time zones: written offsets, and localization across daylight saving transitions."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from overflight.errors import Message
from overflight.formats.table import ReadOptions
from overflight.schema.batch import Array, Mask
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.timestamps import DAY_S, HOUR_S, format_times
from overflight.schema.validation import RowError

_TRANSITION_STEP_S = 900  # offsets change only on a quarter of an hour
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])([01]?\d|2[0-3])(?::?([0-5]\d)(?::([0-5]\d))?)?")
# Abbreviations with two meanings, such as CST, IST and BST, are omitted.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2}
_ZONE_HOURS |= {"EEST": 3, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7}


@dataclass(frozen=True)
class LocalizedTimes:
    columns: dict[str, Array]  # the time field and its offsets
    row_errors: list[RowError]  # for nonexistent times, which become missing
    ambiguous_count: int  # times in a repeated hour that defaulted to its first occurrence


def parse_utc_offset(zone: str) -> float:
    """Return the offset in seconds: NaN if `zone` is empty, and infinity if it is not a zone."""
    zone = zone.strip().upper()
    if not zone or zone in _ZONE_HOURS:
        return _ZONE_HOURS.get(zone, np.nan) * HOUR_S
    if not (match := _OFFSET.fullmatch(zone)):
        return np.inf
    sign, hours, minutes, seconds = match.groups("0")
    return int(sign + "1") * (int(hours) * HOUR_S + int(minutes) * 60 + int(seconds))


def localize_times(
    columns: Mapping[str, Array],
    schema: Schema,
    field: FieldSpec,
    options: ReadOptions,
    bounds: Array | None = None,
) -> LocalizedTimes | None:
    """Read naive times in `options.source_zone`, and convert all to `options.target_zone`.

    `bounds` delimit independent lists of rows. Returns None if `options` have no zone.
    """
    zone, target_zone = options.source_zone, options.target_zone
    if zone is None or target_zone is None:
        return None
    offset_column = schema.offset_columns[field]
    seconds, is_naive = columns[field.name], np.isnan(columns[offset_column])
    # The text columns distinguish the series that share a log.
    texts = (f.name for f in schema.fields if f.field_type in (FieldType.TEXT, FieldType.CODE))
    labels = [columns[name] for name in texts if name in columns]
    wall_s, epoch = np.where(is_naive, seconds, np.nan), datetime(1970, 1, 1)

    def compute_wall_offsets(fold: int) -> Array:
        return _map_offsets(
            wall_s, lambda s: zone.utcoffset((epoch + timedelta(seconds=s)).replace(fold=fold))
        )

    first, second = compute_wall_offsets(0), compute_wall_offsets(1)
    shift_s = first - second  # positive in a repeated hour, and negative in a skipped one
    folds, ambiguous_count = np.zeros(len(wall_s), bool), 0
    bounds = np.array([0, len(wall_s)]) if bounds is None else bounds
    for index in np.unique(bounds.searchsorted(np.flatnonzero(shift_s > 0), "right")).tolist():
        part = slice(bounds[index - 1], bounds[index])
        folds[part], count = _infer_folds(wall_s[part], shift_s[part], [c[part] for c in labels])
        ambiguous_count += count
    offsets = np.where(shift_s < 0, np.nan, np.where(folds, second, first))
    instants = np.where(is_naive, seconds - offsets, seconds)
    offsets = _map_offsets(instants, lambda s: datetime.fromtimestamp(s, target_zone).utcoffset())
    template = "does not exist in {zone}, where the clocks went forward"
    reason = Message("nonexistent_time", template, zone=zone.key)
    errors = build_time_errors(shift_s < 0, seconds, field, reason)
    return LocalizedTimes({field.name: instants, offset_column: offsets}, errors, ambiguous_count)


def build_time_errors(
    mask: Mask, wall_s: Array, field: FieldSpec, reason: Message
) -> list[RowError]:
    """Return an error, with the naive time as its value, for each row in `mask`."""
    pairs = zip(np.flatnonzero(mask).tolist(), format_times(wall_s[mask], np.nan), strict=True)
    return [RowError(row, field.name, reason, text) for row, text in pairs]


def _map_offsets(seconds: Array, get_offset: Callable[[float], timedelta | None]) -> Array:
    offsets, is_present = np.full(len(seconds), np.nan), ~np.isnan(seconds)
    steps, inverse = np.unique(seconds[is_present] // _TRANSITION_STEP_S, return_inverse=True)
    deltas = (get_offset(step * _TRANSITION_STEP_S) or timedelta() for step in steps.tolist())
    offsets[is_present] = np.array([delta.total_seconds() for delta in deltas])[inverse]
    return offsets


def _infer_folds(wall_s: Array, shift_s: Array, labels: Sequence[Array]) -> tuple[Mask, int]:
    """Return each time's `datetime.fold`, and the number of times for which it is ambiguous."""
    folds, rows = np.zeros(len(wall_s), bool), np.flatnonzero(~np.isnan(wall_s))
    signs = np.sign(np.diff(wall_s[rows]))
    rows = rows[::-1] if signs.sum() < 0 else rows
    # A shuffled file steps backward as often as forward, so its order is no evidence.
    is_ordered = 2 * abs(signs.sum()) + 2 >= np.count_nonzero(signs)
    repeated = np.flatnonzero(shift_s[rows] > 0)
    is_break = (np.diff(repeated) > 1) | (np.abs(np.diff(wall_s[rows[repeated]])) > DAY_S)
    ambiguous_count, padded_s = 0, np.pad(wall_s[rows], 1, constant_values=np.nan)
    for indices in np.split(repeated, np.flatnonzero(is_break) + 1):
        run = rows[indices]
        transition = _find_transition(wall_s[run], shift_s[run[0]]) if is_ordered else None
        if transition is not None:
            folds[run[transition:]] = True
            continue
        # An hourly log does not step backward: it has one time twice.
        counts: Counter[tuple[object, ...]] = Counter()
        for row, key in zip(
            run, zip(wall_s[run], *(c[run] for c in labels), strict=True), strict=True
        ):
            counts[key] += 1
            folds[row] = counts[key] == 2
        # A log that starts within the repeated hour and continues after it has fold 1.
        has_previous = 0 < wall_s[run[0]] - padded_s[indices[0]] <= shift_s[run[0]]
        has_next = 0 < padded_s[indices[-1] + 2] - wall_s[run[-1]] <= shift_s[run[0]]
        if is_ordered and has_next and not has_previous and not folds[run].any():
            folds[run] = True
        else:
            ambiguous_count += len(run) - 2 * int(folds[run].sum())
    return folds, ambiguous_count


def _find_transition(wall_s: Array, shift_s: float) -> int | None:
    """Return the index after the only backward step, or else after the only long one."""
    for min_step_s in (0, shift_s / 2):
        if len(indices := np.flatnonzero(np.diff(wall_s) < -min_step_s)) == 1:
            return int(indices[0]) + 1
    return None
