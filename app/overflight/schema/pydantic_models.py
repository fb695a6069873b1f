"""Pydantic classes made from field declarations, for OpenAPI and for Python clients.

They state each field's type and range. The service itself validates rows in columns, with
`Schema.validate_batch`, so that one row, a batch and a file get the same checks and messages.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    WithJsonSchema,
    create_model,
    model_validator,
)
from pydantic.alias_generators import to_pascal
from pydantic.json_schema import SkipJsonSchema

from overflight.errors import Joined, Message
from overflight.schema.fields import MAX_TEXT_LENGTH, FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError, RowError

# `T | UndocumentedNone` accepts null, but keeps the plain JSON Schema of T.
UndocumentedNone: TypeAlias = Annotated[None, SkipJsonSchema()]
_SCALAR_TYPES: dict[FieldType, Any] = {
    FieldType.NUMBER: float,
    FieldType.INTEGER: int,
    FieldType.FLAG: bool,
    FieldType.OBJECT: dict[str, Any],
}


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class QueryModel(BaseModel):
    """Rejects an unknown parameter: ignoring a misspelt one would change the response."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_names(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        if names := [name for name in values if name not in cls.model_fields]:
            template, known = "is not a parameter; the parameters are {names}", cls.model_fields
            reason = Message("unknown_parameter", template, names=Joined(sorted(known)))
            raise InputError.from_row_errors([RowError(0, name[:80], reason) for name in names])
        return values

    def get_options(self, *excluded_names: str) -> dict[str, Any]:
        """Return the parameters that the client gave, without defaults."""
        return self.model_dump(exclude_unset=True, exclude=set(excluded_names))


def build_class_name(*words: str) -> str:
    """Return WhatIfRequest for ("what-if", "request")."""
    return "".join(to_pascal(word.replace("-", "_")) for word in words)


def build_request_model(
    name: str, schema: Schema, extensions: Mapping[str, Mapping[str, Any]] | None = None
) -> type[BaseModel]:
    """Return the class of one row. `extensions` are extra JSON Schema keywords, by field name."""
    definitions: dict[str, Any] = {
        field.name: define_request_field(name, field, (extensions or {}).get(field.name))
        for field in schema.fields
    }
    description = " ".join(f"Give {groups}." for groups in schema.required_groups) or None
    return create_model(name, __base__=RequestModel, __doc__=description, **definitions)


def build_rows_model(name: str, row_model: Any) -> type[BaseModel]:
    """Return the class of {"rows": [...]}."""
    return create_model(name, __base__=RequestModel, rows=list[row_model])


def build_response_model(
    name: str, fields: Iterable[FieldSpec], bases: tuple[type[BaseModel], ...] = (BaseModel,)
) -> type[BaseModel]:
    """Return the class of a response. Private fields are optional, and most values nullable."""
    definitions: dict[str, Any] = {}
    for field in fields:
        annotation = _get_value_type(field)
        if field.field_type is FieldType.LIST:
            item_model: Any = build_response_model(
                name + build_class_name(field.name, "item"), field.items
            )
            annotation = list[item_model]
        if field.field_type is not FieldType.CHOICE:
            annotation |= None
        info = Field(None if field.private else ..., **_describe_field(field))
        definitions[field.name] = annotation, info
    return create_model(name, __base__=bases, **definitions)


def build_query_model(
    name: str, fields: Iterable[FieldSpec], base: type[QueryModel] = QueryModel
) -> type[QueryModel]:
    """Return the class of a query. Its values stay text, which `validate_options` parses."""
    definitions: dict[str, Any] = {}
    for field in fields:
        json_schema = TypeAdapter(_get_request_type(name, field)).json_schema()
        annotation = Annotated[Any, WithJsonSchema(json_schema)]
        definitions[field.name] = annotation, Field(field.default, **_describe_field(field))
    return create_model(name, __base__=base, **definitions)


def define_request_field(
    model_name: str, field: FieldSpec, extensions: Mapping[str, Any] | None = None
) -> tuple[Any, Any]:
    """Return the annotation and the `Field` that `create_model` takes."""
    annotation, metadata = _get_request_type(model_name, field), _describe_field(field, extensions)
    if field.required:
        return annotation, Field(**metadata)
    return annotation | UndocumentedNone, Field(field.default, **metadata)


def _get_request_type(model_name: str, field: FieldSpec) -> Any:
    annotation = _get_value_type(field)
    if field.field_type is FieldType.LIST:
        name = model_name + build_class_name(field.name, "item")
        item_model: Any = build_request_model(name, field.item_schema)
        low, high = (None if end is None else int(end) for end in (field.minimum, field.maximum))
        return Annotated[list[item_model], Field(min_length=low, max_length=high)]
    if annotation in (float, int):
        return Annotated[annotation, Field(ge=field.minimum, le=field.maximum)]
    return Annotated[str, Field(max_length=MAX_TEXT_LENGTH)] if annotation is str else annotation


def _get_value_type(field: FieldSpec) -> Any:
    if field.field_type is FieldType.CHOICE:
        return Annotated[
            Literal[field.choices], WithJsonSchema({"type": "string", "enum": list(field.choices)})
        ]
    if field.field_type is FieldType.SHARES:
        properties = {choice: {"type": "number"} for choice in field.choices}
        json_schema = {"type": "object", "properties": properties}
        return Annotated[dict[str, float], WithJsonSchema(json_schema)]
    return _SCALAR_TYPES.get(field.field_type, str)


def _describe_field(
    field: FieldSpec, extensions: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    unit = {"x-unit": field.unit} if field.unit else {}
    return {"description": field.description, "json_schema_extra": {**unit, **(extensions or {})}}
