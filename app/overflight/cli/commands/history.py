"""`history`, `outcomes` and `monitor`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from overflight.cli import options, output
from overflight.cli.stores import open_database, open_registry
from overflight.formats.loader import load_table
from overflight.formats.options import parse_read_options

history_group = click.Group(
    "history", help="Export, prune and back up the history of requests, and delete outcomes."
)


@history_group.command("export")
@click.option("--out", type=options.OUTPUT_PATH, required=True, help="A CSV or Parquet file.")
@click.option("--task", type=options.TASK_CHOICE, help="Each field then has a column.")
@click.option("--version")
@click.option("--since", type=datetime.fromisoformat, metavar="TIME", help="No zone means UTC.")
@click.option("--until", type=datetime.fromisoformat, metavar="TIME")
def export_history(out: Path, **filters: Any) -> None:
    """Write a line for each request row, oldest first."""
    from overflight.services.history_export import HistoryExporter
    from overflight.storage.history import HistoryFilter, HistoryRepository

    HistoryExporter(HistoryRepository(open_database()), HistoryFilter(**filters)).save(out)
    output.print_message(f"Wrote {out}.")


@history_group.command("prune")
@click.option("--older-than", "days", type=click.IntRange(0, 36500), metavar="DAYS", required=True)
@click.option("--outcomes", "with_outcomes", is_flag=True, help="Delete their outcomes too.")
@click.confirmation_option(prompt="Delete those records permanently?")
def prune_history(days: int, with_outcomes: bool) -> None:
    """Delete old records. By default their outcomes are kept, for monitoring and retraining."""
    from overflight.storage.history import HistoryRepository
    from overflight.storage.outcomes import OutcomeRepository

    database, cutoff = open_database(), datetime.now(UTC) - timedelta(days=days)
    click.echo(f"Deleted {HistoryRepository(database).prune(cutoff)} records.")
    if with_outcomes:
        click.echo(f"Deleted {OutcomeRepository(database).prune(cutoff)} outcomes.")


@history_group.command("delete-outcome")
@click.argument("record_id", metavar="ID")
@click.option("--row", type=click.IntRange(0, 10**9), help="One row of a batch, counted from 0.")
@click.option("--all", "all_rows", is_flag=True, help="Every row of a batch.")
def delete_outcome(record_id: str, row: int | None, all_rows: bool) -> None:
    """Delete an outcome; a batch needs --row or --all. `retrain` then drops it from the model."""
    from overflight.storage.outcomes import OutcomeRepository

    count = OutcomeRepository(open_database()).delete(record_id, row, all_rows)
    click.echo(f"Deleted {count} outcomes.")


@history_group.command("backup")
@click.option("--out", type=options.OUTPUT_PATH, required=True)
def back_up_history(out: Path) -> None:
    """Copy the SQLite database, consistently, while it is in use."""
    open_database().back_up(out)
    output.print_message(f"Wrote {out}.")


@options.add_read_options
@click.command("outcomes")
@click.argument("files", type=options.INPUT_PATH, nargs=-1, required=True, metavar="FILE...")
def record_outcomes(files: tuple[Path, ...], **values: Any) -> None:
    """Record what was measured: a table of id, row (for batches) and the training column."""
    from overflight.services.outcomes.joining import post_outcomes
    from overflight.storage.history import HistoryRepository

    input_files = options.list_input_files(files)
    result = post_outcomes(
        HistoryRepository(open_database()),
        lambda schema, values: load_table(input_files, schema, parse_read_options(values)),
        values,
    )
    for table in result.tables:
        output.print_read_summary(table)
    click.echo(f"Stored {result.stored_count} outcomes.")
    output.print_row_errors("Rejected {} rows:", result.tables[0], result.row_errors)
    if result.row_errors:
        raise SystemExit(1)


@click.command("monitor")
@options.task_argument
@options.version_option
def show_monitoring(task: str, version: str | None) -> None:
    """Show a model's accuracy in service, its inputs' drift, and whether to retrain it."""
    from overflight.services.monitoring import ModelMonitor
    from overflight.storage.history import HistoryRepository

    monitor = ModelMonitor(HistoryRepository(open_database()))
    health = monitor.compute_health(open_registry(task), version)
    click.echo(f"{task} model {health.version}")
    accuracy = health.accuracy.model_dump()
    output.print_metadata({"unit": health.unit, **accuracy, "learnable": health.learnable})
    rows = ([name, drift.shift, drift.unseen] for name, drift in health.inputs.items())
    output.print_table(["input", "shift", "unseen"], rows)
    click.echo(f"Retrain: {'; '.join(health.reasons)}." if health.retrain else "No signal.")
