"""Reads a request body within the size, memory and time limits, and decodes it.

Routes read their bodies here and not through FastAPI's body parameters, which have no such limits
and would build a Python object for every row of a batch.
"""

import asyncio
import io
import zlib
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated

from fastapi import Depends, Request
from python_multipart.exceptions import FormParserError
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from overflight.api.dependencies import RequestContext, get_context
from overflight.api.error_handlers import HttpError
from overflight.errors import UnavailableError
from overflight.formats.table import InputFile
from overflight.schema.validation import InputError, TooLargeError, abbreviate_value
from overflight.services import limits
from overflight.services.jobs import UNNAMED_INPUT, Upload

READ_TIMEOUT_S = 60.0  # between two chunks of a body
MIN_BYTES_PER_S = 500  # a body times out once it is READ_TIMEOUT_S behind this rate
_ENCODINGS = ("gzip", "x-gzip", "deflate")
_INPUT_CHUNK_BYTES = 8192  # DEFLATE expands at most 1032 times, so an output chunk is about 8 MB
# These say nothing about the content: curl sends the second unless it is told otherwise.
_GENERIC_MEDIA_TYPES = ("", "application/x-www-form-urlencoded", "text/plain")


async def read_body(request: Request, max_bytes: int, *, may_be_file: bool = False) -> bytes:
    """Return the decoded body. It counts against `MAX_BUFFERED_BYTES` until the request ends.

    With `may_be_file`, a gzip body that expands beyond `max_bytes` is returned compressed: the
    file readers decompress it in a job process, within their own, larger limits.
    """
    context = get_context(request)
    if context.body is not None:  # `IdempotentRoute` has read it
        _reserve_bytes(context, len(context.body), max_bytes)
        return context.body
    header = context.headers.get(b"content-encoding")
    encoding = header and _parse_content_encoding(header)
    _reserve_bytes(context, int(context.headers.get(b"content-length", 0)), max_bytes)
    body = await _receive_body(request, max_bytes)
    if encoding and body:
        try:
            body = await _decode_body(context, body, encoding, max_bytes)
        except TooLargeError:
            if not may_be_file or encoding == "deflate":
                raise
            _reserve_bytes(context, len(body), max_bytes)
    context.body = body.removeprefix(BOM_UTF8)  # Windows tools put one before JSON
    return context.body


async def read_upload(request: Request) -> Upload:
    """Return the body as JSON, as one file, or as a multipart form's files and values."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    may_be_file = media_type not in ("application/json", "multipart/form-data")
    body = await read_body(request, limits.MAX_UPLOAD_BYTES, may_be_file=may_be_file)
    if media_type == "multipart/form-data":
        return await _parse_form(request, body)
    if media_type == "application/json" or (
        media_type in _GENERIC_MEDIA_TYPES and _is_json_object(body)
    ):
        return Upload(json=body)
    return Upload(files={UNNAMED_INPUT: [InputFile("the body", body)]})


async def _read_table_upload(request: Request) -> Upload:
    upload = await read_upload(request)
    if upload.json is None and (upload.values or not upload.files):
        raise InputError("invalid_form", "the form must hold only files: options go in the query")
    return upload


UploadDep = Annotated[Upload, Depends(read_upload)]
TableUploadDep = Annotated[Upload, Depends(_read_table_upload)]


def _reserve_bytes(context: RequestContext, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        megabytes, remainder = divmod(max_bytes, limits.MEGABYTE)
        max_size = f"{max_bytes} bytes" if remainder else f"{megabytes} MB"
        raise TooLargeError(
            "body_too_large", "the body may be {max_size} at most", max_size=max_size
        )
    total = context.state.buffered_bytes + size - context.buffered_bytes
    if size > limits.SMALL_BODY_BYTES and total > limits.MAX_BUFFERED_BYTES:
        raise UnavailableError("body_buffer_full", "too many large requests are in progress")
    context.state.buffered_bytes, context.buffered_bytes = total, size


async def _receive_body(request: Request, max_bytes: int) -> bytes:
    """Respond with 408 if the body stalls, or arrives slower than `MIN_BYTES_PER_S`."""
    context, get_time = get_context(request), asyncio.get_running_loop().time
    chunks, size, deadline = [], 0, get_time() + READ_TIMEOUT_S
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            while (message := await request.receive())["type"] == "http.request":
                chunks.append(chunk := message.get("body", b""))
                if (size := size + len(chunk)) > context.buffered_bytes:
                    _reserve_bytes(context, size, max_bytes)
                if not message.get("more_body"):
                    return b"".join(chunks)
                deadline += len(chunk) / MIN_BYTES_PER_S
                timeout.reschedule(deadline := min(deadline, get_time() + READ_TIMEOUT_S))
    except TimeoutError:
        raise HttpError(
            408,
            "body_timeout",
            "The request body timed out after {size} bytes: it must not stall for {timeout_s:g} s "
            "or be slower than {min_rate} bytes/s.",
            {"Connection": "close"},
            size=size,
            timeout_s=READ_TIMEOUT_S,
            min_rate=MIN_BYTES_PER_S,
        ) from None
    raise ClientDisconnect


def _parse_content_encoding(header: bytes) -> str | None:
    """Return the encoding that `header` names, or None for identity (RFC 9110, section 8.4)."""
    encoding = header.decode("latin-1").strip().lower()
    if encoding in ("", "identity"):
        return None
    if encoding not in _ENCODINGS:
        template = "Content-Encoding must be gzip, deflate or identity; got {value}."
        headers, value = {"Accept-Encoding": "gzip, deflate"}, abbreviate_value(encoding)
        raise HttpError(415, "unsupported_encoding", template, headers, value=value)
    return encoding


async def _decode_body(
    context: RequestContext, body: bytes, encoding: str, max_bytes: int
) -> bytes:
    decoded = io.BytesIO()
    try:
        for chunk in _decompress_chunks(body, _get_window_bits(body, encoding)):
            if (size := decoded.tell() + len(chunk)) > context.buffered_bytes:
                _reserve_bytes(context, size, max_bytes)
            decoded.write(chunk)
            await asyncio.sleep(0)  # other requests run between chunks
    except zlib.error as error:
        template = "The body is not valid {encoding} data: {error}."
        raise HttpError(
            400, "corrupt_body", template, encoding=encoding, error=str(error)
        ) from None
    return decoded.getvalue()


def _decompress_chunks(body: bytes, window_bits: int) -> Iterator[bytes]:
    decompressor = zlib.decompressobj(window_bits)
    for start in range(0, len(body), _INPUT_CHUNK_BYTES):
        compressed = body[start : start + _INPUT_CHUNK_BYTES]
        while compressed:
            if decompressor.eof:  # a gzip stream may have several members
                decompressor = zlib.decompressobj(window_bits)
            yield decompressor.decompress(compressed)
            compressed = decompressor.unused_data
    if not decompressor.eof:
        raise zlib.error("it is truncated")


def _get_window_bits(body: bytes, encoding: str) -> int:
    """`deflate` means the zlib format, but some clients (.NET, PHP) omit its header."""
    if encoding != "deflate":
        return 16 + zlib.MAX_WBITS
    has_zlib_header = body[0] & 0x0F == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0
    return zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS


def _is_json_object(body: bytes) -> bool:
    """Whether `body` looks like one object, and not like JSON Lines or a table."""
    return body[:100].lstrip().startswith(b"{") and b"\n{" not in body


async def _parse_form(request: Request, body: bytes) -> Upload:
    async def iterate_chunks() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(body), limits.MEGABYTE):
            yield body[start : start + limits.MEGABYTE]

    try:
        form = await MultiPartParser(request.headers, iterate_chunks()).parse()
    except (MultiPartException, FormParserError) as error:
        template = "the form cannot be read: {error}"
        raise InputError("invalid_form", template, error=str(error)) from None
    upload = Upload()
    for name, part in form.multi_items():
        if not isinstance(part, str):
            file = InputFile(part.filename or name, await part.read())
            upload.files.setdefault(name, []).append(file)
        elif part:  # browsers also send the fields that were left empty
            upload.values.setdefault(name, []).append(part)
    await form.close()
    return upload
