"""Route segments from tables and from GeoJSON (RFC 7946)."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from overflight.aviation.tracks.adsb_json import iterate_documents
from overflight.aviation.tracks.fields import SEGMENTS
from overflight.errors import Message
from overflight.formats.column_matching import normalize_header
from overflight.formats.content import read_content
from overflight.formats.loader import load_table, prefix_errors
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.schema.validation import InputError

_GEOJSON = re.compile(rb'"type"\s*:\s*"(?:Feature|FeatureCollection|(?:Multi)?LineString)"')
_NAME = SEGMENTS.by_name["segment"]


def read_segments(sources: Sequence[InputFile], options: ReadOptions | None = None) -> Table:
    """Return a table of `SEGMENTS`. A GeoJSON line of several legs gives NAME-1, NAME-2..."""
    options = options or ReadOptions()
    tables, notes = [], []
    for source in sources:
        with prefix_errors(source.name):
            data = read_content(source, options)
            if _GEOJSON.search(data) and b"{" in data[:100]:
                rows, skipped_count = _convert_documents(
                    list(iterate_documents(data, options)), options
                )
                data = json.dumps(rows).encode()
                if skipped_count:
                    template = "{source}: {count} features are not lines"
                    notes.append(
                        Message(
                            "skipped_features", template, source=source.name, count=skipped_count
                        )
                    )
        tables.append(InputFile(source.name, data))
    table = load_table(tables, SEGMENTS, options)
    return replace(table, notes=[*notes, *table.notes])


def _convert_documents(
    documents: list[Any], options: ReadOptions
) -> tuple[list[dict[str, Any]], int]:
    """Return a row for each leg, and the number of features that are not lines."""
    try:
        features = [item for document in documents for item in document.get("features", [document])]
        legs = [
            _convert_feature(feature, number, options) for number, feature in enumerate(features, 1)
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        template = "is not GeoJSON with lines of two or more [longitude, latitude] positions"
        raise InputError("invalid_geojson", template) from None
    if not any(legs):
        raise InputError("invalid_geojson", "the GeoJSON has no LineString or MultiLineString")
    return [row for rows in legs for row in rows], legs.count([])


def _convert_feature(
    feature: dict[str, Any], number: int, options: ReadOptions
) -> list[dict[str, Any]]:
    legs = _extract_legs(feature.get("geometry", feature) or {})
    if not legs:
        return []
    name_header = options.columns.get(_NAME.name)
    headers = [name_header] if name_header else [_NAME.name, *_NAME.aliases]
    keys = [normalize_header(header) for header in headers]
    properties = feature.get("properties") or {}
    by_key = {
        normalize_header(header): value for header, value in properties.items() if value is not None
    }
    name = next((by_key[key] for key in keys if key in by_key), feature.get("id", number))
    other_properties = {
        header: value
        for header, value in properties.items()
        if normalize_header(header) not in keys
    }
    return [
        {
            **other_properties,
            headers[0]: f"{name}-{leg}" if len(legs) > 1 else str(name),
            "from_lon": _wrap_longitude(start[0]),
            "from_lat": start[1],
            "to_lon": _wrap_longitude(end[0]),
            "to_lat": end[1],
        }
        for leg, (start, end) in enumerate(legs, 1)
    ]


def _extract_legs(geometry: dict[str, Any]) -> list[tuple[list[float], list[float]]]:
    """Return each leg's ends. A repeated point is skipped, unless it is the whole line."""
    if geometry.get("type") not in ("LineString", "MultiLineString"):
        return []
    coordinates = geometry["coordinates"]
    lines = [coordinates] if geometry["type"] == "LineString" else coordinates
    if min(map(len, lines)) < 2:
        raise ValueError(lines)
    legs: list[tuple[list[float], list[float]]] = []
    for line in lines:
        for start, end in pairwise(line):
            if _is_same_point(start, end) and len(line) > 2:
                continue
            # RFC 7946 cuts a line at the antimeridian. The cut is not a waypoint.
            if legs and _is_antimeridian_cut(legs[-1][1], start):
                start = legs.pop()[0]
            legs.append((start, end))
    return legs


def _is_same_point(first: list[float], second: list[float]) -> bool:
    return first[:2] == second[:2] or _is_antimeridian_cut(first, second)


def _is_antimeridian_cut(first: list[float], second: list[float]) -> bool:
    return {first[0], second[0]} == {180, -180} and first[1] == second[1]


def _wrap_longitude(longitude: Any) -> Any:
    """Web maps continue a line past the antimeridian, to 180.5 and so on."""
    is_unwrapped = isinstance(longitude, int | float) and 180 < abs(longitude) <= 360
    return (longitude + 180) % 360 - 180 if is_unwrapped else longitude
