"""The arguments and options that commands share, and the conversion of their values."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from overflight.cli.output import format_flag, format_text
from overflight.errors import Option
from overflight.formats.json_codec import parse_field_value
from overflight.formats.options import PAIR_OPTIONS, READ_OPTION_FIELDS
from overflight.formats.table import InputFile
from overflight.parallel import connect_cluster
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import InputError
from overflight.tasks.registry import TASKS

INPUT_PATH = click.Path(exists=True, path_type=Path)
OUTPUT_PATH = click.Path(dir_okay=False, path_type=Path)
TASK_CHOICE = click.Choice(list(TASKS))
task_argument = click.argument("task", type=TASK_CHOICE)
version_option = click.option("--version", help="A model version to use instead of the active one.")


def build_field_option(field: FieldSpec) -> click.Option:
    """Return the option for `field`. Its value stays text, to be validated as in the API."""
    default = "" if field.default is None else f"  [default: {field.default}]"
    help_text, flag = format_text(field.description) + default, format_flag(field.name)
    if field.field_type is FieldType.FLAG:
        flags = f"{flag}/{format_flag('no_' + field.name)}"
        return click.Option([flags, field.name], default=None, help=help_text)
    metavar = f"[{'|'.join(field.choices)}]" if field.choices else field.field_type.upper()
    return click.Option([flag], metavar=metavar, required=field.required, help=help_text)


def parse_field_options(fields: Iterable[FieldSpec], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON value of each of `fields`, from Click's parameter `values`."""
    return {
        field.name: parse_field_value(field, value) if isinstance(value, str) else value
        for field in fields
        for value in [values[field.name]]
    }


def add_read_options(command: click.Command) -> click.Command:
    """Add the options that control how a table is read to `command`, and return it."""
    command.params += [
        click.Option([format_flag(name)], metavar=metavar, multiple=True, help=format_text(text))
        for name, (metavar, text) in PAIR_OPTIONS.items()
    ]
    command.params += map(build_field_option, READ_OPTION_FIELDS)
    return command


def _connect_scheduler(context: click.Context, _: click.Parameter, address: str | None) -> None:
    """Use the Dask cluster at `address` until the command ends."""
    if address is None:
        return
    from importlib.metadata import version

    try:
        client = context.with_resource(connect_cluster(address))
    except ImportError:
        template = "{option} needs Dask: pip install '.[cluster]'"
        raise InputError("dask_not_installed", template, option=Option("scheduler")) from None
    except (OSError, ValueError) as error:
        raise InputError(
            "scheduler_unreachable",
            "{option} cannot be reached: {error}",
            option=Option("scheduler", address),
            error=str(error),
        ) from None
    release = version("overflight")
    replies = client.run(version, "overflight", on_error="return").values()
    # An OSError is the reply of a worker that has just been lost.
    if any(reply != release and not isinstance(reply, OSError) for reply in replies):
        template = "every worker of the cluster needs Overflight {release} installed"
        raise InputError("worker_release_mismatch", template, release=release)


scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    expose_value=False,
    callback=_connect_scheduler,
    help="Distribute the work on this Dask cluster. The results are the same.",
)


def list_input_files(paths: Iterable[Path]) -> list[InputFile]:
    """Return the distinct files of `paths`. Directories are searched, except for hidden names."""
    files = []
    for path in paths:
        matches = [
            file
            for file in (sorted(path.rglob("*")) if path.is_dir() else ())
            if file.is_file() and not any(p.startswith(".") for p in file.relative_to(path).parts)
        ]
        if path.is_dir() and not matches:
            raise InputError("empty_directory", "{path} contains no files", path=str(path))
        files += matches or [path]
    return [InputFile.from_path(file) for file in dict.fromkeys(files)]


def reject_overwritten_input(output_path: Path, files: Iterable[InputFile]) -> None:
    """Raise InputError if `output_path` is one of `files`, whose content would be lost."""
    input_paths = (file.content for file in files if isinstance(file.content, Path))
    if output_path.exists() and any(map(output_path.samefile, input_paths)):
        template = "{path} is also an input: write to another file"
        raise InputError("output_is_input", template, path=str(output_path))
