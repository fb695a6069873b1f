"""Adds request bodies, problem documents and the bearer key to FastAPI's OpenAPI document."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi import FastAPI
from fastapi.encoders import jsonable_encoder
from fastapi.routing import iter_route_contexts
from pydantic import TypeAdapter

from overflight.api import error_handlers
from overflight.api.authentication import PUBLIC_PATHS
from overflight.api.shared_models import MEDIA_TYPES, TABLE_FORMATS
from overflight.formats.json_codec import encode_json, parse_json

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
FILE_SCHEMA = {"type": "string", "format": "binary"}
_REF_TEMPLATE = "#/components/schemas/{model}"


@dataclass(frozen=True)
class RequestDocs:
    """A decorator that documents the body of an endpoint which reads it through `request_body`."""

    json: Any  # the type of a JSON body; if it is None, the example is of the query
    build_example: Callable[[], Any]  # called on demand, since some examples are slow to build
    form: Any = None  # the type of a multipart body
    accepts_files: bool = False

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["request_docs"] = self
        return endpoint


def describe_file_responses(formats: Iterable[str]) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` argument of a route that may respond in `formats`."""
    return {200: {"content": {MEDIA_TYPES[name]: {"schema": FILE_SCHEMA} for name in formats}}}


def build_openapi(app: FastAPI) -> dict[str, Any]:
    """Return the document of `app`, with every request and response class in its components."""
    document = FastAPI.openapi(app)
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for name in ("HTTPValidationError", "ValidationError"):  # replaced by Problem
        del components["schemas"][name]

    def add_schema(annotation: Any, mode: Any = "validation") -> dict[str, Any]:
        """Return the JSON Schema of `annotation`, and add its classes to the components."""
        inputs = [("", mode, TypeAdapter(annotation))]
        schemas, definitions = TypeAdapter.json_schemas(inputs, ref_template=_REF_TEMPLATE)
        components["schemas"] |= jsonable_encoder(definitions.get("$defs", {}), exclude_none=True)
        return schemas["", mode]

    problem_schema = add_schema(error_handlers.Problem, "serialization")
    problem = {error_handlers.MEDIA_TYPE: {"schema": problem_schema}}
    for route in iter_route_contexts(app.routes):
        path = str(route.path_format)
        if path not in document["paths"]:
            continue
        operation = document["paths"][path][min(route.methods or ()).lower()]
        if docs := getattr(route.endpoint, "request_docs", None):
            _describe_request(operation, docs, add_schema)
        operation["responses"].pop("422", None)
        operation["responses"] |= {
            "4XX": {"description": "The request is invalid.", "content": problem},
            "503": {"description": "Try again after `Retry-After`.", "content": problem},
        }
        if path not in PUBLIC_PATHS:
            operation["security"] = [{"key": []}, {}]
    return document


def _describe_request(
    operation: dict[str, Any], docs: RequestDocs, add_schema: Callable[[Any], dict[str, Any]]
) -> None:
    example = parse_json(encode_json(docs.build_example()))
    if docs.json is None:
        for parameter in operation["parameters"]:
            if parameter["name"] in example:
                parameter["example"] = example[parameter["name"]]
        return
    content = {"application/json": {"schema": add_schema(docs.json), "example": example}}
    if docs.form:
        content["multipart/form-data"] = {"schema": add_schema(docs.form)}
    if docs.accepts_files:
        content |= {MEDIA_TYPES[name]: {"schema": FILE_SCHEMA} for name in TABLE_FORMATS}
    operation["requestBody"] = {"required": True, "content": content}
