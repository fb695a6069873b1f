"""A command for each operation that a task declares."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import polars as pl

from overflight.cli import options, output
from overflight.cli.stores import open_registry
from overflight.formats.options import parse_read_options
from overflight.formats.writers import infer_output_format, save_files
from overflight.schema.validation import InputError
from overflight.tasks.base import Operation, OperationResult

if TYPE_CHECKING:
    from overflight.storage.model_registry import LoadedModel

MAX_ROWS_SHOWN = 50


def build_command(task: str, operation: Operation[Any]) -> click.Command:
    """Return the command of `operation`. Its first input is the argument, the others options."""
    paragraphs = [operation.summary]
    parameters: list[click.Parameter] = []
    for index, spec in enumerate(operation.inputs):
        settings: dict[str, Any] = {"type": options.INPUT_PATH, "required": spec.required}
        if index == 0:
            paragraphs.append(f"{spec.name.upper()}: {spec.description}")
            parameters.append(click.Argument([spec.name], nargs=-1, **settings))
        else:
            flag = output.format_flag(spec.name)
            parameters.append(
                click.Option([flag], multiple=True, help=spec.description, **settings)
            )
    suffixes = ", ".join(f".{name}" for name in ("csv", "xlsx", "parquet", *operation.formats))
    out_help = f"The main table ({suffixes}), with the others beside it; or everything, as .json."
    parameters.append(click.Option(["--out"], type=options.OUTPUT_PATH, help=out_help))
    parameters += map(options.build_field_option, operation.options)
    callback, help_text = partial(_run_command, task, operation), "\n\n".join(paragraphs)
    command = click.Command(operation.command, callback=callback, params=parameters, help=help_text)
    options.version_option(command)
    if operation.chunked:
        options.scheduler_option(command)
    return options.add_read_options(command) if operation.inputs else command


def _run_command(
    task: str, operation: Operation[Any], /, out: Path | None, version: str | None, **values: Any
) -> None:
    from overflight.services.operations import (
        OperationRequest,
        get_result_frames,
        prepare_operation,
        run_operation,
    )
    from overflight.services.training import LazyModelLoader

    if out and _get_suffix(out) not in ("json", *operation.formats):
        infer_output_format(out)  # rejects an unknown suffix before any work is done
    names = [spec.name for spec in operation.inputs if values[spec.name]]
    files = {name: options.list_input_files(values[name]) for name in names}
    loader = LazyModelLoader(partial(_load_model, task, version))
    field_values = options.parse_field_options(operation.options, values)
    request = OperationRequest(files, {}, field_values, parse_read_options(values))
    context = prepare_operation(operation, request, loader, output.show_progress)
    for name, table in context.tables.items():
        output.print_read_summary(table, name)
    result = run_operation(operation, context)
    frames = get_result_frames(result)
    if out:
        contents = _build_output_files(result, out, loader.describe_provenance(task, result))
        for path in contents:
            options.reject_overwritten_input(path, (f for group in files.values() for f in group))
        save_files(contents)
        for path in contents:
            output.print_message(f"Wrote {path}.")
    else:
        for name, frame in frames.items():
            _print_frame(name, frame)
    output.print_metadata({key: value for key, value in result.body.items() if key not in frames})
    for warning in result.warnings:
        output.print_message(f"Warning: {output.format_text(warning)}")


def _load_model(task: str, version: str | None) -> "LoadedModel":
    from overflight.services.training import load_model

    loaded = load_model(open_registry(task), version, output.show_progress)
    output.print_message(f"Using {task} model {loaded.card.version} ({loaded.card.basis}).")
    return loaded


def _get_suffix(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def _build_output_files(
    result: OperationResult, path: Path, envelope: dict[str, Any]
) -> dict[Path, bytes | pl.DataFrame]:
    """Return each file's content. Beside days.csv, a table `period` goes to days.period.csv."""
    from overflight.services.operations import encode_result, get_result_frames

    output_format = _get_suffix(path)
    if output_format == "json":
        return {path: encode_result(result, output.format_cli_option, **envelope)}
    if output_format in result.documents:
        return {path: result.documents[output_format]().encode()}
    if not (frames := list(get_result_frames(result).items())):
        template = "this result has no table: write {path}"
        raise InputError("no_result_table", template, path=str(path.with_suffix(".json")))
    suffix = "".join(path.suffixes[-2 if output_format == "gz" else -1 :])
    stem = path.name.removesuffix(suffix)
    others = {path.with_name(f"{stem}.{name}{suffix}"): frame for name, frame in frames[1:]}
    return {path: frames[0][1], **others}


def _print_frame(name: str, frame: pl.DataFrame) -> None:
    note = f", of which the first {MAX_ROWS_SHOWN}; --out writes all"
    click.echo(f"{name} ({len(frame)} rows{note if len(frame) > MAX_ROWS_SHOWN else ''})")
    output.print_table(frame.columns, frame.head(MAX_ROWS_SHOWN).iter_rows())
    click.echo()
