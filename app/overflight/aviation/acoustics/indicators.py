"""Cumulative indicators: WECPNL (GB 9660-88), Lden and Lnight (Directive 2002/49/EC), and Ldn."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from overflight.errors import Option
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import InputError

# WECPNL is the energy mean of EPNL, plus 10 log10 of the weighted number of events, less 39.4 dB.
WECPNL_DIVISOR = 10 ** (39.4 / 10)

PERIOD_OPTIONS = (
    FieldSpec(
        "wecpnl_periods",
        FieldType.TEXT,
        "The local times at which WECPNL's day, evening and night start.",
        default="7,19,22",
    ),
    FieldSpec(
        "lden_periods",
        FieldType.TEXT,
        "The same for Lden and Lnight, such as 6,18,22 or 06:30,19,23:30.",
        default="7,19,23",
    ),
    FieldSpec("ldn_periods", FieldType.TEXT, "When Ldn's day and night start.", default="7,22"),
)


@dataclass(frozen=True)
class Indicator:
    name: str
    metric: str  # of the single events
    starts_h: list[float]  # of the day, any evening, and the night
    weights: tuple[float, ...]  # of those periods


def build_indicators(options: Mapping[str, Any]) -> dict[str, Indicator]:
    """Return the indicators by name, from the values of `PERIOD_OPTIONS`."""
    lden_h = _parse_period_starts(options, "lden_periods", 3)
    indicators = (
        Indicator("wecpnl", "epnl", _parse_period_starts(options, "wecpnl_periods", 3), (1, 3, 10)),
        Indicator("lden", "sel", lden_h, (1, 10**0.5, 10)),
        Indicator("ldn", "sel", _parse_period_starts(options, "ldn_periods", 2), (1, 10)),
        Indicator("lnight", "sel", lden_h, (0, 0, 1)),
    )
    return {indicator.name: indicator for indicator in indicators}


def _parse_period_starts(options: Mapping[str, Any], name: str, count: int) -> list[float]:
    """Return the `count` hours in an option such as 7,19,22:30."""
    parts = [re.fullmatch(r"\s*(\d\d?)(?::([0-5]\d))?\s*", p) for p in options[name].split(",")]
    hours = [int(part[1]) + int(part[2] or 0) / 60 for part in parts if part]
    if not len(parts) == len(hours) == count or hours != sorted(hours) or hours[-1] > 24:
        template = (
            "{option} must be {count} comma-separated times from 0 to 24, in order; got {text!r}"
        )
        raise InputError(
            "invalid_periods", template, option=Option(name), count=count, text=options[name]
        )
    return hours
