"""Errors and warnings as a stable code with parameters, which each interface formats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Option(NamedTuple):
    """A message parameter that names an option, such as `Option("column", "fuel_kg=Fuel:lb")`."""

    name: str  # as in a query: `date_order`
    value: str = ""


OptionFormatter = Callable[[Option], str]


def format_plain_option(option: Option) -> str:
    """Return `option` in the wording of no interface, for stored text and Python callers."""
    return f"{option.name}={option.value}" if option.value else option.name


@dataclass(frozen=True, init=False)
class Message:
    """An error or a warning: a stable `code`, and a `str.format` template with its parameters.

    The template is a literal, so user input is never interpreted. A parameter is a plain value, an
    `Option`, another `Message`, or `Joined` items of these kinds.
    """

    code: str
    template: str
    parameters: dict[str, Any]

    def __init__(self, code: str, template: str, /, **parameters: Any) -> None:
        self.__dict__.update(code=code, template=template, parameters=parameters)

    def format(self, format_option: OptionFormatter = format_plain_option) -> str:
        """Return the text, with each `Option` worded by `format_option`."""
        values = {name: _format_value(v, format_option) for name, v in self.parameters.items()}
        return self.template.format(**values)

    def __str__(self) -> str:
        return self.format()

    def __hash__(self) -> int:
        scalars = (v for v in self.parameters.values() if isinstance(v, str | int | Message))
        return hash((self.code, *scalars))


class Joined(NamedTuple):
    """A message parameter of several items, formatted with `separator` between them."""

    items: Sequence[Any]
    separator: str = ", "


def _format_value(value: Any, format_option: OptionFormatter) -> Any:
    if isinstance(value, Option):
        return format_option(value)
    if isinstance(value, Message):
        return value.format(format_option)
    if isinstance(value, Joined):
        return value.separator.join(str(_format_value(v, format_option)) for v in value.items)
    return value


class OverflightError(Exception):
    """An expected failure, built like a `Message`: `InputError(code, template, **parameters)`."""

    def __init__(self, code: str, template: str, /, **parameters: Any) -> None:
        self.message = Message(code, template, **parameters)
        super().__init__(code, template)

    def __str__(self) -> str:
        return str(self.message)


class StorageError(OverflightError):
    """A failure of the models directory or of the database."""


class NotFoundError(StorageError):
    """There is no such version, record or key."""


class ConflictError(StorageError):
    """The request conflicts with the stored state."""


class UnavailableError(StorageError):
    """The database or the disk has failed. A later retry may succeed."""


class ArtifactError(UnavailableError):
    """A stored model is corrupt, or is from a newer release."""
