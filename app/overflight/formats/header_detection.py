"""Locate the table in a sheet or a text file: its header row, its units row and its footer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from overflight.formats.cells import PADDING, is_missing_text, may_start_with
from overflight.formats.column_matching import count_known_headers
from overflight.formats.raw_table import RawTable, name_columns
from overflight.formats.table import ReadOptions
from overflight.schema.batch import Array, Mask
from overflight.schema.fields import Schema
from overflight.schema.units import find_unit

MAX_PREAMBLE_ROWS = 200  # the header must be within these
_UNITS_LOOKAHEAD_ROWS = 10  # searched for a number below a unit
_MAX_FOOTER_ROWS = 20
_UNIT_OR_FORMAT = re.compile(r"\[[^{]+\]|\(.+\)|(?i:utc|.*yy.*|hh:mm.*)")
_NUMERIC = re.compile(r"[-+.,]?\d")
_TOTAL = re.compile(r"(?i)(?:(?:grand |sub)?totals?|(sum|average|mean|count|min|max)):?")
_FOOTER_TEXT = re.compile(
    r"(?i)\W*(?:end of |(?:generated|exported|printed|created|page|source|notes?|total)[ :]"
    r"|\d+ (?:rows?|records?)\b)"
)


class HeaderScore(NamedTuple):
    """How much a row resembles a header. Scores compare lexicographically."""

    known_count: int = 0  # cells that name a field
    text_count: int = 0  # cells that are not numbers


@dataclass(frozen=True)
class HeaderRow:
    body_start: int  # the index of the first row after the header and its units
    headers: list[str]
    units: list[str]
    score: HeaderScore


def find_header_row(
    head: Iterable[Sequence[str]], schema: Schema, options: ReadOptions
) -> HeaderRow:
    """Return the first row of `head` with the best score. `head` is consumed lazily."""
    best, best_score = 0, HeaderScore()
    rows: list[list[str]] = []
    remaining = ([cell.strip(PADDING) for cell in row] for row in head)
    for index, row in enumerate(remaining):
        rows.append(row)
        texts = [cell for cell in row if cell and not _NUMERIC.match(cell)]
        if best_score.known_count >= 2 and any(cell.startswith('[{"') for cell in texts):
            break  # JSON lists below a header are data rows
        if any('":' in cell for cell in texts):
            continue  # JSON split by the wrong separator, whose keys would count as headers
        if texts:
            score = HeaderScore(count_known_headers(row, schema, options), len(texts))
            best, best_score = (index, score) if score > best_score else (best, best_score)
        if best_score.known_count >= 3 and len(row) - len(texts) > row.count(""):
            break  # numbers below a clear header are data rows
    rows += islice(remaining, max(best + 2 - len(rows), 0))
    rows = rows or [[]]
    headers = rows[best]
    if best and len(above := rows[best - 1]) == len(headers) and sum(map(bool, above)) > 1:
        headers = [header or merged for header, merged in zip(headers, above, strict=True)]
    below = islice(chain(rows[best + 2 :], remaining), _UNITS_LOOKAHEAD_ROWS)
    if best + 1 < len(rows) and _is_units_row(rows[best + 1], below):
        units = [re.sub(r"^[(\[](.*)[)\]]$", r"\1", cell) for cell in rows[best + 1]]
        return HeaderRow(best + 2, headers, units, best_score)
    return HeaderRow(best + 1, headers, [], best_score)


def _is_units_row(row: Sequence[str], below: Iterable[Sequence[str]]) -> bool:
    """Return whether `row` has no number, and has a unit above a numeric column."""
    if set(row) - {""} == {"-"}:
        return True
    if any(_NUMERIC.match(cell) and not cell.startswith("1/") for cell in row):
        return False
    indices = [index for index, cell in enumerate(row) if _is_unit(cell[:40])]
    cells_below = (cells[index] for cells in below for index in indices if index < len(cells))
    return bool(indices) and any(map(_NUMERIC.match, cells_below))


def _is_unit(cell: str) -> bool:
    return bool(find_unit(cell) or _UNIT_OR_FORMAT.fullmatch(cell)) and not is_missing_text(cell)


def build_raw_table(body: RawTable, header_row: HeaderRow, *, may_have_footer: bool) -> RawTable:
    """Return the text cells of `body` under their headers, without the lines that are not data."""
    frame, lines = body.frame, body.lines
    headers = [*header_row.headers, *[""] * frame.width][: frame.width]
    columns = name_columns(headers)
    frame.columns = all_columns = list(columns)
    pairs = zip(columns, header_row.units, strict=False)
    units = {column: unit[:40] for column, unit in pairs if not is_missing_text(unit)}
    is_blank, is_skipped = _find_non_data_rows(frame, headers, may_have_footer)
    body = replace(body, units=units, skipped_lines=lines[is_skipped].tolist())
    if (is_dropped := is_blank | is_skipped).any():
        frame, lines = frame.filter(pl.Series(~is_dropped)), lines[~is_dropped]
    for name in [name for name, header in columns.items() if not header]:
        if (frame[name].str.strip_chars(PADDING) == "").all():
            frame.drop_in_place(name)
            del columns[name]
    return replace(body, frame=frame, lines=lines, headers=columns, all_columns=all_columns)


def _find_non_data_rows(
    body: pl.DataFrame, headers: list[str], may_have_footer: bool
) -> tuple[Mask, Mask]:
    """Return masks of the blank rows, and of comments, repeated headers and the footer."""
    is_blank, is_title, is_skipped = np.zeros((3, body.height), bool)
    if body.is_empty():
        return is_blank, is_skipped
    if len(rows := _find_candidate_rows(body.to_series(), headers[0][:50])):
        cells = [pl.nth(i).str.strip_chars(PADDING).fill_null("") for i in range(body.width)]
        filled_count = pl.sum_horizontal(cell != "" for cell in cells)
        flags = body[rows].select(
            blank=filled_count == 0,
            title=(filled_count == 1) & cells[0].str.contains(r"^(?:#\s|##|#$|```)"),
            header=pl.all_horizontal(c == header for c, header in zip(cells, headers, strict=True)),
        )
        is_blank[rows], is_title[rows] = flags["blank"].to_numpy(), flags["title"].to_numpy()
        is_skipped[rows] = is_title[rows] | flags["header"].to_numpy()
    if may_have_footer:
        is_skipped[_find_footer_start(body, is_blank, is_title) :] = True
    return is_blank, is_skipped & ~is_blank


def _find_candidate_rows(first_column: pl.Series, header: str) -> Array:
    """Return the indices of the rows whose first cell is blank, a comment or the header."""
    prefixes = ["#", "```", *filter(None, [header])]
    has_blanks = first_column.has_nulls() or first_column.min() == ""
    if not (has_blanks or may_start_with(first_column, [*PADDING, *prefixes])):
        return np.zeros(0, np.intp)
    pattern = rf"^[{PADDING}]*(?:$|{'|'.join(map(pl.escape_regex, prefixes))})"
    indices = pl.first().str.contains(pattern).fill_null(True).arg_true()
    return first_column.to_frame().select(indices).to_series().to_numpy()


def _find_footer_start(body: pl.DataFrame, is_blank: Mask, is_title: Mask) -> int:
    """A footer is totals, closing text, or a short section under a `#` title after a blank line."""

    def get_cells(row: int) -> list[str]:
        return [cell for text in body.row(row) if text and (cell := text.strip(PADDING))]

    tail = np.flatnonzero(~is_blank)[-_MAX_FOOTER_ROWS:].tolist()
    start, is_at_end = body.height, True  # at the end, only titles and footer rows follow
    for index in range(len(tail) - 1, 0, -1):
        row = tail[index]
        is_section = is_title[row] and is_blank[row - 1] and 2 * (len(tail) - index) < row
        if is_section or (is_at_end and _is_footer_row(get_cells(row), len(get_cells(tail[0])))):
            start, is_at_end = row, True
        elif not is_title[row]:
            is_at_end = False
    return start


def _is_footer_row(cells: list[str], typical_cell_count: int) -> bool:
    """Return whether a row with these non-empty `cells` is a total or a closing sentence."""
    total, is_sparse = _TOTAL.fullmatch(cells[0]), len(cells) < typical_cell_count
    if total and (is_sparse or not total[1]) and all(map(_NUMERIC.match, cells[1:])):
        return True
    return len(cells) == 1 and is_sparse and bool(_FOOTER_TEXT.match(cells[0]))
