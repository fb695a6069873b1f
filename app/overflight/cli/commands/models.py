"""`models`."""

import click

from overflight.cli import options, output
from overflight.cli.stores import open_registry
from overflight.errors import StorageError
from overflight.tasks.registry import TASKS

_ACTIVATED_BY = "the command line"

models_group = click.Group("models", help="List, activate and roll back model versions.")


@models_group.command("list")
@click.argument("task", type=options.TASK_CHOICE, required=False)
def list_versions(task: str | None) -> None:
    """List the stored versions."""
    rows = []
    errors: list[str] = []
    for name in [task] if task else TASKS:
        registry = open_registry(name)
        cards, card_errors = registry.list_cards()
        errors += card_errors.values()
        try:
            active = registry.get_active_version()
            is_readable = active and active not in card_errors
            if active and is_readable and not registry.requires_refit(registry.read_card(active)):
                registry.load_version(active)
        except StorageError as error:
            active = None
            errors.append(output.format_text(error.message))
        for card in cards:
            status = "active" * (card.version == active)
            origin = [f"(refitted from {card.refitted_from})"] * bool(card.refitted_from)
            sources = " ".join([*card.sources, *origin])
            rows.append([name, card.version, status, card.basis, card.rows, sources])
    output.print_table(["task", "version", "", "basis", "rows", "trained on"], rows)
    for text in errors:
        output.print_message(text)


@models_group.command("activate")
@options.task_argument
@click.argument("version")
def activate_model(task: str, version: str) -> None:
    """Make a version, or `latest`, the active one. A running server uses it immediately."""
    from overflight.services.training import activate_version

    version = activate_version(open_registry(task), version, _ACTIVATED_BY, output.show_progress)
    click.echo(f"{task} model {version} is now active.")


@models_group.command("rollback")
@options.task_argument
def roll_back_model(task: str) -> None:
    """Activate the version that the active one replaced."""
    from overflight.services.training import roll_back_version

    version = roll_back_version(open_registry(task), _ACTIVATED_BY, output.show_progress)
    click.echo(f"{task} model {version} is now active.")


@models_group.command("log")
@options.task_argument
def show_activations(task: str) -> None:
    """Show who activated which version, and when."""
    rows = (
        [f"{entry.time:%F %T}", entry.version, entry.by, "rollback" * entry.rollback]
        for entry in open_registry(task).list_activations()
    )
    output.print_table(["time (UTC)", "version", "by", ""], rows)
