"""Converts every error to an RFC 9457 problem document."""

from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, computed_field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from overflight.errors import (
    ConflictError,
    Message,
    NotFoundError,
    Option,
    OptionFormatter,
    OverflightError,
    UnavailableError,
)
from overflight.schema.validation import InputError, RowError, TooLargeError, abbreviate_value

MEDIA_TYPE = "application/problem+json"
MAX_ERRORS_SHOWN = 100
_STATUSES: dict[type[Exception], int] = {
    TooLargeError: 413,
    InputError: 422,
    NotFoundError: 404,
    ConflictError: 409,
    UnavailableError: 503,
}


class HttpError(OverflightError):
    """An error of the protocol, with its own `status` and response `headers`."""

    def __init__(
        self,
        status: int,
        code: str,
        template: str,
        /,
        headers: Mapping[str, str] | None = None,
        **parameters: Any,
    ) -> None:
        super().__init__(code, template, **parameters)
        self.status, self.headers = status, headers or {}


HANDLED_ERRORS: tuple[type[Exception], ...] = (
    *_STATUSES,
    HttpError,
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    OSError,
)


class FieldError(BaseModel):
    field: str
    row: int = Field(description="Counted from 0.")
    value: bool | int | float | str | None = Field(serialization_alias="sent")
    reason: str = Field(description="What is allowed.")
    code: str = Field(description="The stable code of `reason`.")


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(description="The stable code of `detail`, whose wording may change.")
    parameter: str | None = Field(description="The input or option that the error is about.")
    errors: list[FieldError] = Field(description="The first hundred row errors.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def error(self) -> str:
        """A copy of `detail`, for clients of the Open Inference Protocol."""
        return self.detail


async def handle_error(request: Request, error: Exception) -> Response:
    """Return the problem document for one of `HANDLED_ERRORS`."""
    context, error = request.scope["context"], _convert_error(error)
    if isinstance(error, HttpError):
        status, headers = error.status, error.headers
    else:
        status, headers = next(s for cls, s in _STATUSES.items() if isinstance(error, cls)), {}
    if status == 503:
        context.failure, headers = str(error), {"Retry-After": "2"}
    row_errors = error.row_errors if isinstance(error, InputError) else ()
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=error.message.format(context.format_option),
        code=error.message.code,
        parameter=_find_parameter(error.message),
        errors=build_field_errors(row_errors, context.format_option),
    )
    return Response(problem.model_dump_json(by_alias=True), status, headers, MEDIA_TYPE)


def build_field_errors(
    row_errors: Sequence[RowError], format_option: OptionFormatter
) -> list[FieldError]:
    return [
        FieldError(
            field=error.field,
            row=error.row,
            value=_summarize_value(error.value),
            reason=error.reason.format(format_option),
            code=error.reason.code,
        )
        for error in row_errors[:MAX_ERRORS_SHOWN]
    ]


def convert_pydantic_errors(details: Iterable[Mapping[str, Any]], skip: int = 0) -> InputError:
    """Return one error for pydantic's `details`, omitting `skip` leading parts of each location."""
    row_errors: list[RowError] = []
    for detail in details:
        if isinstance(cause := detail.get("ctx", {}).get("error"), InputError):
            row_errors += cause.row_errors
            continue
        field = ".".join(map(str, detail["loc"][skip:] or detail["loc"]))
        is_missing = detail["type"] == "missing"
        code = "missing_value" if is_missing else "invalid_value"
        reason = Message(code, "is not valid: {error}", error=detail["msg"])
        row_errors.append(RowError(0, field, reason, None if is_missing else detail.get("input")))
    return InputError.from_row_errors(row_errors)


def _convert_error(error: Exception) -> OverflightError:
    match error:
        case OverflightError():
            return error
        case RequestValidationError():
            return convert_pydantic_errors(error.errors(), skip=1)  # "query", "path" or "header"
        case HTTPException(status_code=status):  # from the router, such as 404 and 405
            code = HTTPStatus(status).name.lower()
            return HttpError(status, code, "{detail}", error.headers, detail=error.detail)
        case OSError():  # such as a full disk, or an unmounted models volume
            template = "the server's disk is not available: {error}"
            return UnavailableError("disk_unavailable", template, error=error.strerror)
    return HttpError(400, "client_disconnected", "The client closed the connection.")


def _find_parameter(message: Message) -> str | None:
    options = (value.name for value in message.parameters.values() if isinstance(value, Option))
    name = message.parameters.get("parameter")
    return name if isinstance(name, str) else next(options, None)


def _summarize_value(value: Any) -> bool | int | float | str | None:
    """Return `value` if JSON can hold it in a few bytes, else an abbreviation."""
    is_short_number = isinstance(value, int | float) and abs(value) < 1e300
    is_short_text = isinstance(value, str) and len(value) <= 80 and value.isprintable()
    return value if value is None or is_short_number or is_short_text else abbreviate_value(value)
