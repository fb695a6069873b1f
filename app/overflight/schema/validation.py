"""Validation errors of single rows and of a whole input, and their summaries."""

import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from overflight.errors import Joined, Message, Option, OverflightError
from overflight.schema.batch import ListColumn, Mask, RecordBatch

MAX_SUGGESTED_NAMES = 100  # per call: `get_close_matches` takes about 1 ms per name
MAX_VALUES_SHOWN = 5
NO_SUGGESTIONS = Message("close_matches", "")

_short_repr = reprlib.Repr()
_short_repr.maxstring = _short_repr.maxother = 80
_short_repr.maxlevel = 2
abbreviate_value = _short_repr.repr


@dataclass(frozen=True, slots=True)
class RowError:
    """Why one row is invalid. `reason` continues a sentence that starts with `field`.

    Rows that fail one check should share one `reason` object; `value` holds what differs.
    """

    row: int
    field: str
    reason: Message
    value: Any = None

    def with_row(self, row: int) -> "RowError":
        """Return this error with the index that its row has in another table."""
        return RowError(row, self.field, self.reason, self.value)

    def build_message(self) -> Message:
        """Return the whole sentence: the field, the reason and the rejected value."""
        reason = self.reason
        template = "{field} {reason}" if self.field else "{reason}"
        if self.value is None:
            return Message(reason.code, template, field=self.field, reason=reason)
        value = abbreviate_value(self.value)
        template += "; got {value}"
        return Message(reason.code, template, field=self.field, reason=reason, value=value)

    def __str__(self) -> str:
        return str(self.build_message())


class InputError(OverflightError, ValueError):
    """The input as a whole is invalid. The message names the cause and the remedy."""

    row_errors: Sequence[RowError] = ()

    @classmethod
    def from_row_errors(cls, row_errors: Sequence[RowError]) -> "InputError":
        """Return an error that lists the first ten of `row_errors`, and holds them all."""
        messages = [row_error.build_message() for row_error in row_errors[:10]]
        error = cls("invalid_rows", "{errors}", errors=Joined(messages, ". "))
        error.row_errors = row_errors
        return error

    @classmethod
    def from_messages(cls, messages: Sequence[Message], separator: str = ". ") -> "InputError":
        """Return an error that joins `messages`, with the code of the first."""
        return cls(messages[0].code, "{causes}", causes=Joined(messages, separator))


class TooLargeError(InputError):
    """The input exceeds a documented limit."""


def build_row_errors(
    is_invalid: Mask, rows: RecordBatch, field: str, reason: Message
) -> list[RowError]:
    """Return an error, with the value of `field`, for each row where `is_invalid` is set."""
    if not np.count_nonzero(is_invalid):
        return []
    indices, column = np.flatnonzero(is_invalid).tolist(), rows.columns[field]
    is_list = isinstance(column, ListColumn)
    values = [None] * len(indices) if is_list else column[is_invalid].tolist()
    return [
        RowError(row, field, reason, None if value != value else value)
        for row, value in zip(indices, values, strict=True)
    ]


def find_unknown_names(
    rows: RecordBatch,
    field: str,
    known: Collection[str],
    reason: Message,
    row_mask: Mask | None = None,
    list_candidates: Callable[[str], Iterable[str]] | None = None,
) -> list[RowError]:
    """Return an error, with suggestions, for each row whose `field` is not in `known`.

    `row_mask` selects the rows to check. If `known` is too large to search for close matches,
    `list_candidates` returns the candidates for one name.
    """
    names = (rows[field] if row_mask is None else rows[field][row_mask]).tolist()
    if not (unknown := {name for name in set(names) if name is not None and name not in known}):
        return []
    reasons = dict.fromkeys(unknown, reason)
    for name in sorted(unknown)[:MAX_SUGGESTED_NAMES]:
        suggestions = suggest_names(name, list_candidates(name) if list_candidates else known)
        template = reason.template + "{suggestions}"
        reasons[name] = Message(reason.code, template, **reason.parameters, suggestions=suggestions)
    indices = range(len(names)) if row_mask is None else np.flatnonzero(row_mask).tolist()
    return [
        RowError(row, field, reasons[name], name)
        for row, name in zip(indices, names, strict=True)
        if name in unknown
    ]


def suggest_names(value: str, known: Iterable[str]) -> Message:
    """Return a message parameter: " (close matches: a, b)", or `NO_SUGGESTIONS`, which is empty."""
    if not (matches := get_close_matches(value, list(known), n=5, cutoff=0.5)):
        return NO_SUGGESTIONS
    return Message(NO_SUGGESTIONS.code, " (close matches: {names})", names=Joined(matches))


def compute_valid_mask(row_count: int, row_errors: Iterable[RowError]) -> Mask:
    """Return a (row_count,) mask of the rows that have no error."""
    mask = np.ones(row_count, dtype=bool)
    if invalid_rows := [error.row for error in row_errors]:
        mask[invalid_rows] = False
    return mask


def count_by_reason(row_errors: Iterable[RowError]) -> dict[str, int]:
    """Return the row count per reason, most frequent first. A row counts under its first error.

    The keys are plain text, because they are stored and are keys of responses.
    """
    counts: Counter[str] = Counter()
    for reason, errors in _group_by_reason(row_errors):
        counts[str(reason)] += len(errors)
    return dict(counts)


def summarize_row_errors(row_errors: Iterable[RowError]) -> dict[Message, int]:
    """As `count_by_reason`, with the rejected text values and the option that replaces them."""
    groups = _group_by_reason(row_errors)
    return {_append_values(reason, errors): len(errors) for reason, errors in groups}


def _group_by_reason(row_errors: Iterable[RowError]) -> list[tuple[Message, list[RowError]]]:
    """Group each row's first error by field, code and parameters other than suggestions."""
    first_errors: dict[int, RowError] = {}
    for error in row_errors:
        first_errors.setdefault(error.row, error)
    groups: dict[tuple[str, str], tuple[Message, list[RowError]]] = {}
    # Most errors share their reason object, which is then formatted once.
    by_identity: dict[tuple[str, int], list[RowError]] = {}
    for error in first_errors.values():
        if (errors := by_identity.get(identity := (error.field, id(error.reason)))) is None:
            reason = RowError(0, error.field, _remove_suggestions(error.reason)).build_message()
            group = groups.setdefault((reason.code, str(reason)), (reason, []))
            errors = by_identity[identity] = group[1]
        errors.append(error)
    return sorted(groups.values(), key=lambda group: -len(group[1]))


def _remove_suggestions(reason: Message) -> Message:
    if reason.code == NO_SUGGESTIONS.code:
        return NO_SUGGESTIONS
    nested = {n: _remove_suggestions(v) for n, v in reason.parameters.items() if type(v) is Message}
    return Message(reason.code, reason.template, **reason.parameters | nested)


def _append_values(reason: Message, row_errors: Sequence[RowError]) -> Message:
    counts = Counter(error.value for error in row_errors if isinstance(error.value, str))
    if not counts:
        return reason
    values = [value for value, _ in counts.most_common(MAX_VALUES_SHOWN)]
    shown = Joined([*map(abbreviate_value, values), *["..."] * (len(counts) > len(values))])
    field = row_errors[0].field.rpartition(".")[2]
    if field in ("", "time"):
        return Message(reason.code, "{reason}; got {values}", reason=reason, values=shown)
    template = "{reason}; got {values}. To replace a value, add {option}"
    option = Option("map", f"{field}={values[0][:80]}:VALUE")
    return Message(reason.code, template, reason=reason, values=shown, option=option)
