"""`keys`."""

import re

import click

from overflight.cli import output
from overflight.cli.stores import load_settings, open_database

keys_group = click.Group(
    "keys", help="Create and revoke API keys. A running server follows within two seconds."
)


@keys_group.command("add")
@click.argument("name")
@click.option("--admin", is_flag=True, help="It may also read history and change models.")
def create_key(name: str, admin: bool) -> None:
    """Create a key, and show it this once. NAME appears in the history and the logs."""
    from overflight.storage.api_keys import add_key

    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise click.BadParameter("use up to 64 letters, digits and . _ @ -", param_hint="NAME")
    click.echo(add_key(open_database(create=True), name, "admin" if admin else "predict"))


@keys_group.command("list")
def list_keys() -> None:
    """List the names of the active keys."""
    from overflight.storage.api_keys import NO_ACTIVE_KEY, load_required_keys

    active_keys = load_required_keys(load_settings(), open_database(create=True))
    output.print_table(["name", "role"], sorted((active_keys or {}).values()))
    if active_keys == {}:
        output.print_message(NO_ACTIVE_KEY)


@keys_group.command("revoke")
@click.argument("name")
def revoke_stored_key(name: str) -> None:
    """Revoke a key that `add` or the first start created."""
    from overflight.storage.api_keys import NO_ACTIVE_KEY, load_active_keys, revoke_key

    database = open_database()
    revoke_key(database, name)
    click.echo(f"Revoked {name}.")
    if not load_active_keys(load_settings(), database):
        output.print_message(NO_ACTIVE_KEY)


@keys_group.command("reopen")
def reopen_access() -> None:
    """Allow keyless access on the loopback address, once every key is revoked."""
    from overflight.storage.api_keys import reopen_database

    reopen_database(load_settings(), open_database())
    click.echo("A server on the loopback address gives every local program admin access.")
