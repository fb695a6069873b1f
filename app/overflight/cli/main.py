"""The `overflight` command. Commands import slow libraries when they run, so help is instant."""

import os
from typing import Any

import click

from overflight.cli.commands import history, keys, models, operations, predict, serve, train
from overflight.cli.output import format_text
from overflight.errors import OverflightError
from overflight.tasks.registry import TASKS

_HELP_SECTIONS: dict[str, list[click.Command]] = {
    "Predict": [
        serve.run_server,
        predict.predict_rows,
        train.train_group,
        train.write_sample,
        predict.evaluate_file,
    ],
    **{
        name.capitalize(): [operations.build_command(name, spec) for spec in task.operations]
        for name, task in TASKS.items()
    },
    "Administer": [
        models.models_group,
        keys.keys_group,
        history.history_group,
        history.record_outcomes,
        history.show_monitoring,
        train.retrain_task,
    ],
}


class _RootGroup(click.Group):
    """Lists the commands in sections, and reports expected errors without a traceback."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in _HELP_SECTIONS.items():
            if rows := [(f"{c.name:12}", c.get_short_help_str(200)) for c in commands]:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OverflightError as error:
            raise click.ClickException(format_text(error.message)) from None
        except BrokenPipeError:
            raise  # Click exits without a message
        except OSError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_RootGroup,
    commands=[command for commands in _HELP_SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="overflight")
def main() -> None:
    """Predict a flight's noise, its fuel burn and the congestion of its route."""
    # scikit-learn's threads gain little at these sizes, and are very slow on a busy machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
