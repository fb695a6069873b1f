"""`train`, `retrain` and `sample`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from overflight.cli import options, output
from overflight.cli.stores import open_database, open_registry
from overflight.formats.options import parse_read_options
from overflight.formats.writers import build_frame, save_table
from overflight.reporting.renderer import REPORT
from overflight.tasks.base import Task
from overflight.tasks.registry import TASKS
from overflight.tasks.training import build_training_schema, generate_sample_rows

if TYPE_CHECKING:
    from overflight.services.training import TrainedVersion


def _build_train_command(task: Task[Any]) -> click.Command:
    @options.add_read_options
    @click.command(
        task.name, help=task.summary, params=list(map(options.build_field_option, task.options))
    )
    @click.argument("files", type=options.INPUT_PATH, nargs=-1, required=True, metavar="FILE...")
    @click.option(
        "--activate/--no-activate",
        default=None,
        help="By default it is activated unless it would replace a measured model that "
        "is better, or that has far more rows and cannot be compared with it.",
    )
    @click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
    @options.scheduler_option
    def train_task(
        files: tuple[Path, ...], activate: bool | None, seed: int, **values: Any
    ) -> None:
        from overflight.services.training import load_training_table, train_model

        registry, input_files = open_registry(task.name), options.list_input_files(files)
        table = load_training_table(task, input_files, parse_read_options(values))
        output.print_read_summary(table)
        trained = train_model(
            registry,
            table,
            options.parse_field_options(task.options, values),
            by=click.get_current_context().command_path,
            sources=[Path(file.name).name for file in input_files],
            seed=seed,
            timezone=values["local_timezone"] or values["timezone"],
            activate=activate,
            progress=output.show_progress,
        )
        _print_trained_version(trained)

    return train_task


train_group = click.Group(
    "train",
    [_build_train_command(task) for task in TASKS.values()],
    subcommand_metavar="TASK FILE...",
    help="Train a model on your files, score it on their latest rows, store it and activate it.",
)


@click.command("retrain")
@options.task_argument
@click.option("--activate", is_flag=True, help="Activate it even if it is no better.")
@options.scheduler_option
def retrain_task(task: str, activate: bool) -> None:
    """Train on the active model's rows and the posted outcomes, and activate it if it is better.

    Outcomes that were corrected or deleted since the active model was trained on them are dropped,
    and the result is then always activated.
    """
    from overflight.services.retraining import load_outcome_rows, retrain_model
    from overflight.storage.outcomes import OutcomeRepository

    outcomes = load_outcome_rows(TASKS[task], OutcomeRepository(open_database()))
    output.print_row_errors("Excluded {} outcomes:", outcomes.table, outcomes.table.row_errors)
    by = click.get_current_context().command_path
    trained, comparison = retrain_model(
        open_registry(task), outcomes, by=by, force=activate, progress=output.show_progress
    )
    text = output.format_text(comparison)
    output.print_message(f"{text[0].upper()}{text[1:]}.")
    _print_trained_version(trained)


@click.command("sample")
@options.task_argument
@click.option("--out", type=options.OUTPUT_PATH, required=True, help="The file to write.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def write_sample(task: str, out: Path, seed: int) -> None:
    """Write a simulated training file, which also shows the columns."""
    rows = generate_sample_rows(TASKS[task], seed)
    save_table([build_frame(rows, build_training_schema(TASKS[task]))], out)
    output.print_message(f"Wrote {len(rows)} simulated rows to {out}.")


def _print_trained_version(trained: "TrainedVersion") -> None:
    from overflight.services.promotion import find_better_baselines
    from overflight.services.training import EXCLUDED_ROWS_FILE

    card = trained.card
    directory = open_registry(card.task).get_version_directory(card.version)
    for warning in find_better_baselines(card.scores):
        click.echo(f"Warning: {output.format_text(warning)}.")
    if excluded := trained.result.excluded:
        output.print_row_errors("Excluded {} rows:", trained.table, excluded)
        output.print_message(f"  All are listed in {directory / EXCLUDED_ROWS_FILE}")
    output.print_metadata(card.facts)
    click.echo(f"\nFitted to the earlier rows, and scored on {card.scored_rows} later ones:")
    output.print_scores(card.scores)
    click.echo(f"\nStored {card.task} model {card.version}: {card.basis}, {card.rows} rows.")
    click.echo(f"Its report is {directory / REPORT}")
    if trained.blocker:
        click.echo(f"Not activated: {output.format_text(trained.blocker)}.")
        click.echo("To use it anyway, add --activate, or run:")
        click.echo(f"  overflight models activate {card.task} {card.version}")
    else:
        click.echo("It is now active.")
