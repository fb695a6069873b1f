"""The pydantic classes and the media types that several routers share."""

from typing import Any, get_args

from pydantic import BaseModel, Field, create_model

from overflight.formats.options import PAIR_OPTIONS, READ_OPTION_FIELDS
from overflight.formats.table import TableFormat
from overflight.schema.pydantic_models import QueryModel, UndocumentedNone, build_query_model
from overflight.tasks.base import Basis

MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "parquet": "application/vnd.apache.parquet",
    "jsonl": "application/x-ndjson",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "svg": "image/svg+xml",
    "geojson": "application/geo+json",
    "html": "text/html",
}
TABLE_FORMATS: tuple[str, ...] = get_args(TableFormat)


class ModelReference(BaseModel):
    task: str
    version: str | None


class Warnings(BaseModel):
    warnings: list[str]
    warning_codes: list[str] = Field(description="The stable code of each warning, in order.")


class Provenance(BaseModel):
    model: ModelReference
    basis: Basis


class RecordedResponse(Provenance):
    id: str = Field(description="Identifies the record in the history.")


class VersionQuery(QueryModel):
    version: str | UndocumentedNone = Field(
        default=None, description="A model version to use in place of the active one."
    )


PAIR_OPTION_DEFINITIONS: dict[str, Any] = {
    name: (list[str] | UndocumentedNone, Field(None, description=f"{syntax}. {description}"))
    for name, (syntax, description) in PAIR_OPTIONS.items()
}
ReadQuery: Any = create_model(
    "ReadQuery",
    __base__=build_query_model("ReadOptionQuery", READ_OPTION_FIELDS),
    **PAIR_OPTION_DEFINITIONS,
)
BatchQuery: Any = create_model("BatchQuery", __base__=(ReadQuery, VersionQuery))
