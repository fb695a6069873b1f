"""`predict` and `evaluate`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from overflight.cli import options, output
from overflight.cli.stores import open_registry
from overflight.formats.chunks import load_spooled_table
from overflight.formats.json_codec import encode_json
from overflight.formats.options import parse_read_options
from overflight.formats.writers import infer_output_format
from overflight.tasks.registry import TASKS


@options.add_read_options
@click.command("predict")
@options.task_argument
@click.argument("file", type=options.INPUT_PATH)
@click.option(
    "--out",
    type=options.OUTPUT_PATH,
    required=True,
    help="The input's rows, plus the prediction's columns.",
)
@options.version_option
def predict_rows(task: str, file: Path, out: Path, version: str | None, **values: Any) -> None:
    """Score a file. Exits with 1 if any row could not be scored."""
    from overflight.services.file_prediction import predict_file
    from overflight.services.training import load_model

    infer_output_format(out)  # rejects an unknown suffix before any work is done
    options.reject_overwritten_input(out, files := options.list_input_files([file]))
    with load_spooled_table(files, TASKS[task].request, parse_read_options(values)) as table:
        output.print_read_summary(table.summary)
        loaded = load_model(open_registry(task), version, output.show_progress)
        row_errors, warning_counts = predict_file(
            loaded, table, out, output.format_cli_option, output.show_progress
        )
    card = loaded.card
    output.print_message(f"Wrote {out}, with {task} model {card.version} ({card.basis}).")
    for text, count in sorted(warning_counts.items(), key=lambda item: (-item[1], item[0])):
        output.print_message(f"  {count:7}  {text}")
    headline = "{} rows could not be scored; see the error column:"
    output.print_row_errors(headline, table.summary, row_errors)
    if row_errors:
        raise SystemExit(1)


@options.add_read_options
@click.command("evaluate")
@options.task_argument
@click.argument("file", type=options.INPUT_PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.version_option
def evaluate_file(task: str, file: Path, as_json: bool, version: str | None, **values: Any) -> None:
    """Score the active model against measurements, beside the baselines."""
    from overflight.services.training import evaluate_model, load_training_table, split_row_errors

    files = options.list_input_files([file])
    table = load_training_table(TASKS[task], files, parse_read_options(values))
    output.print_read_summary(table)
    invalid, implausible = split_row_errors(TASKS[task], table)
    output.print_row_errors("Excluded {} rows:", table, invalid)
    if outliers := [output.format_row_error(table, error) for error in implausible]:
        row_count = len({error.row for error in implausible})
        headline = f"Excluded {row_count} rows with implausible measurements:"
        output.print_message("\n  ".join([headline, *outliers]))
    card, evaluation, trained_on_count = evaluate_model(
        open_registry(task), table, version, output.show_progress
    )
    if trained_on_count:
        output.print_message(
            f"The model was trained on {trained_on_count} of these rows, so its scores are "
            "optimistic."
        )
    if as_json:
        report = {
            "model": {"task": task, "version": card.version},
            "basis": card.basis,
            "rows": len(table.rows),
            "scored_rows": evaluation.row_count,
            "trained_on_rows": trained_on_count,
            "outliers": outliers,
            "scores": evaluation.scores,
        }
        click.echo(msgspec.json.format(encode_json(report)))
    else:
        counts = f"{evaluation.row_count} of {len(table.rows)} rows"
        click.echo(f"{task} model {card.version} ({card.basis}), on {counts}:")
        output.print_scores(evaluation.scores)
