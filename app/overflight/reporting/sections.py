"""What a report is made of. All text is plain: the page escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Headline:
    """A figure for the top of the page."""

    value: str
    meaning: str


@dataclass(frozen=True)
class ReportTable:
    """A table. Its first column holds words, and the others figures."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    bold: frozenset[tuple[int, int]] = frozenset()  # (row, column)


@dataclass(frozen=True)
class Chart:
    """A Plotly figure, as plain dicts."""

    title: str
    traces: Sequence[dict[str, Any]]
    layout: dict[str, Any]
    note: str = ""
    wide: bool = False
    height_px: int = 340  # at least: it grows to match its neighbour


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    parts: Sequence[ReportTable | Chart] = ()
    headlines: Sequence[Headline] = ()


def format_label(name: str) -> str:
    return name.replace("_", " ")


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f} %"
