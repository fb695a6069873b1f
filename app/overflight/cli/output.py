"""What commands print. Results go to standard output, and everything else to standard error."""

import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from textwrap import TextWrapper
from typing import TYPE_CHECKING, Any, TypeVar

import click

from overflight.errors import Message, Option
from overflight.formats.table import Table
from overflight.schema.validation import RowError, summarize_row_errors

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")
MAX_ROW_ERRORS_SHOWN = 5
MAX_REASONS_SHOWN = 12
MAX_RECORDS_SHOWN = 12
_LINE_WRAPPER = TextWrapper(100, subsequent_indent="  ", break_on_hyphens=False, max_lines=4)


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`: `--date-order` for `date_order`."""
    return f"--{name.replace('_', '-')}"


def format_cli_option(option: Option) -> str:
    """Return `option` as it is typed in a shell: `--column fuel_kg='Block fuel:lb'`."""
    key, equals, value = option.value.partition("=")
    if not equals:
        key, value = "", key
    return f"{format_flag(option.name)} {key}{equals}{value and shlex.quote(value)}".strip()


def format_text(text: Message | RowError | str) -> str:
    """Return `text` with its options worded for the command line."""
    message = text.build_message() if isinstance(text, RowError) else text
    return message if isinstance(message, str) else message.format(format_cli_option)


def print_message(text: Message | str) -> None:
    click.echo(_escape_control_characters(format_text(text)), err=True)


def show_progress(steps: Sequence[T], label: str, /) -> Iterator[T]:
    """Yield `steps`, with a progress bar if standard error is a terminal. Bars may nest."""
    if not sys.stderr.isatty():
        yield from steps
        return
    display = _get_progress_display()
    display.start()
    bar = display.add_task(label, total=len(steps))
    try:
        for step in steps:
            yield step
            display.advance(bar)
    finally:
        display.remove_task(bar)
        if not display.tasks:
            display.stop()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [list(map(_format_cell, row)) for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def print_scores(scores: Mapping[str, Mapping[str, float | None]]) -> None:
    """Print a column for the model and each baseline, and a row for each metric."""
    metrics = dict.fromkeys(metric for column in scores.values() for metric in column)
    rows = ([metric, *(column.get(metric) for column in scores.values())] for metric in metrics)
    print_table(["", *scores], rows)


def print_metadata(metadata: Mapping[str, Any]) -> None:
    """Print each list of objects as a table, and any other value in at most four lines."""
    for key, value in metadata.items():
        name = _escape_control_characters(key)
        if isinstance(value, list) and value and isinstance(value[0], dict):
            records = list(map(_flatten_record, value[:MAX_RECORDS_SHOWN]))
            is_truncated = len(value) > len(records)
            click.echo(name + f" (the first {len(records)} of {len(value)})" * is_truncated + ":")
            print_table(["", *records[0]], (["", *record.values()] for record in records))
        elif text := _format_cell(value):
            click.echo(_LINE_WRAPPER.fill(f"{name}: {text}"))


def print_read_summary(table: Table, input_name: str = "") -> None:
    """Print the row count of `table`, each field's source column, and the reader's notes."""
    if table.grouped_field:
        item_count = len(table.rows.get_list_column(table.grouped_field).items)
        print_message(f"Read {item_count} {table.grouped_field}, in {len(table.rows)} series.")
    else:
        print_message(f"Read {table.received_row_count} rows{input_name and ' of ' + input_name}.")
    width = max((len(mapping.field) for mapping in table.mappings), default=0)
    for mapping in table.mappings:
        source = "set for every row" if mapping.header is None else repr(mapping.header)
        conversion = mapping.conversion and f", {mapping.conversion}"
        print_message(f"  {mapping.field:{width}}  {source}{conversion}")
    for note in table.notes:
        print_message(f"  {format_text(note)}")


def print_row_errors(headline: str, table: Table, row_errors: Sequence[RowError]) -> None:
    """Print the counts by reason and the first few errors. `headline` has a {} for the total."""
    if not row_errors:
        return
    counts = list(summarize_row_errors(row_errors).items())
    print_message(headline.format(sum(count for _, count in counts)))
    for reason, count in counts[:MAX_REASONS_SHOWN]:
        print_message(f"  {count:7}  {format_text(reason)}")
    if omitted := [count for _, count in counts[MAX_REASONS_SHOWN:]]:
        print_message(f"  {sum(omitted):7}  for {len(omitted)} other reasons")
    for error in sorted(row_errors, key=lambda error: error.row)[:MAX_ROW_ERRORS_SHOWN]:
        print_message(f"  {format_row_error(table, error)}")


def format_row_error(table: Table, error: RowError) -> str:
    """Return `error` after the file and line of its row."""
    return f"{table.describe_location(error.row)}: {format_text(error)}"


@cache
def _get_progress_display() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True)


def _flatten_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each nested object by its members."""
    flattened: dict[str, Any] = {}
    for name, value in record.items():
        flattened.update(value if isinstance(value, dict) else {name: value})
    return flattened


def _format_cell(value: Any, is_nested: bool = False) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    if isinstance(value, dict):
        text = ", ".join(f"{_format_cell(k)} {_format_cell(v, True)}" for k, v in value.items())
    elif isinstance(value, list | tuple):
        text = ", ".join(_format_cell(item, True) for item in value)
    else:
        return "-" if value is None else _escape_control_characters(str(value))
    return f"({text})" if is_nested else text


def _escape_control_characters(text: str) -> str:
    """Text from a user's file must not send escape sequences to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
