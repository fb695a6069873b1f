"""`contours`: the noise bands of real tracks, as areas, GeoJSON and an SVG map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from overflight.aviation.acoustics.indicators import PERIOD_OPTIONS
from overflight.aviation.acoustics.segment_method import UNMODELLED_EFFECTS
from overflight.aviation.geodesy import LocalProjection
from overflight.aviation.tracks.fields import build_latitude_field, build_longitude_field
from overflight.errors import Joined, Message, Option
from overflight.formats.json_codec import encode_json
from overflight.schema.batch import Array
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.timestamps import format_times
from overflight.schema.validation import InputError
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.noise.operations.contours import noise_field, svg_map
from overflight.tasks.noise.operations.contours.bands import (
    Band,
    build_geojson_feature,
    trace_bands,
)
from overflight.tasks.noise.operations.contours.legs import Traffic, build_traffic
from overflight.tasks.noise.operations.contours.quadtree import Samples
from overflight.tasks.noise.operations.contours.weighting import CONTOUR_METRICS, compute_weighting
from overflight.tasks.noise.operations.local_time import select_local_zone
from overflight.tasks.noise.operations.movements import preparation, schema
from overflight.tasks.noise.operations.movements.airport_visits import (
    Airports,
    find_nearest_airports,
)

MAX_LEVELS = 20
_MAX_ZONE_DISTANCE_M = 50_000  # an airport this near the centre gives its zone, even if unvisited
_MAX_LOWEST_HEIGHT_M = 150  # if no flight is lower and no contour appears, the ground is suspect
_WIDTH, _LEVELS = Option("width_km"), Option("levels")
_CENTRE_OPTIONS = Joined([Option("latitude"), Option("longitude")], " and ")
_NOT_CORRECTED = Message(
    "no_correction",
    "No correction was applied: it needs a model trained at these monitors, and flights of known"
    " types over them.",
)


def compute_contours(context: OperationContext[Any]) -> OperationResult:
    """Return the table `bands` and the map's metadata, with GeoJSON and SVG documents."""
    options, metric = context.options, CONTOUR_METRICS[context.options["metric"]]
    levels_db = _parse_levels_db(options["levels"], metric.lowest_db)
    movements = preparation.prepare_movements(context)
    if options["flight"]:
        movements = movements.select_flight(options["flight"])
    projection = _parse_centre(options) or movements.find_centre()
    movements = movements.select_region(projection)
    airports = movements.visits.select_main_airports()
    zone = select_local_zone(context, _find_airport_zone(airports, projection))
    traffic = build_traffic(movements, projection, options["default_type"], options["elevation_m"])
    times_s, legs = movements.positions.time, traffic.legs
    weighting = compute_weighting(context, times_s, np.array([leg.time for leg in legs]), zone)

    corrections = noise_field.Corrections()
    monitor_points: svg_map.Points = {}
    if has_monitors := "monitors" in context.tables:
        monitors, model = schema.get_monitors(context), context.load_model()
        monitors_m = projection.project(monitors["latitude"], monitors["longitude"])
        monitor_points = _label_points(monitors["monitor"], *monitors_m)
        corrections = noise_field.estimate_corrections(
            model, metric.event_metric, monitors, monitors_m, movements.positions, legs, zone
        )
    paths = [leg.path for leg in legs]
    field = noise_field.NoiseField(paths, weighting.weights, metric.event_metric, corrections)
    width_m = options["width_km"] and 1000 * options["width_km"]
    samples = field.sample_levels(options["cells"], width_m, levels_db, context.progress)
    bands = trace_bands(samples, levels_db)
    if options["elevation_m"] is None and not any(band.polygons for band in bands):
        _check_ground_elevation(traffic)

    airports_m = projection.project(airports.latitude, airports.longitude)
    airport_points = _label_points(airports.icao, *airports_m)
    corrections_m = np.array([leg.altitude_correction_m for leg in legs])
    warnings = [
        *([preparation.build_altitude_warning()] if np.isnan(corrections_m).all() else []),
        *traffic.warnings,
        *weighting.warnings,
        *([_NOT_CORRECTED] if has_monitors and not len(corrections) else []),
        *_describe_coverage(samples, bands, {} if width_m else airport_points),
    ]
    method = "ECAC Doc 29"
    if count := len(corrections):
        method += f", corrected within {noise_field.RADIUS_M / 1000:g} km of {count} monitors"
    start, end = format_times([times_s.min().round(), times_s.max().round()])
    metadata = {
        "metric": options["metric"],
        "method": method,
        "left_out": UNMODELLED_EFFECTS,
        "flights": len({leg.flight for leg in legs}),
        "start": start,
        "end": end,
        "hours": round(weighting.hours, 3),
        "local_timezone": zone and zone.key,
        "elevation_m": round(traffic.elevation_m, 1),
        "cell_m": [round(samples.max_cell_m)] * 2,
    }

    def render_geojson() -> str:
        features = [build_geojson_feature(b, projection, metric=options["metric"]) for b in bands]
        collection = {"type": "FeatureCollection", "features": features, **metadata}
        return encode_json(collection | {"warnings": list(map(str, warnings))}).decode()

    contour_map = svg_map.ContourMap(
        title=f"{metric.label} of {metadata['flights']} flights, {start} to {end}",
        projection=projection,
        corners_m=samples.corners_m if width_m else svg_map.fit_corners_m(samples.corners_m, bands),
        bands=bands,
        tracks=[path.points_m for path in paths],
        airports=airport_points,
        monitors=monitor_points,
        notes=[f"{method}. Not modelled: {UNMODELLED_EFFECTS}.", *map(str, warnings)],
    )
    body: dict[str, Any] = {"bands": pl.DataFrame([band.describe() for band in bands])}
    if has_monitors:
        body["corrections"] = corrections.build_frame()
    if not len(corrections):  # otherwise the basis is the model's
        body["basis"] = "physics"
    body |= metadata | movements.cleaning_summary
    body |= preparation.summarize_altitude_correction(corrections_m)
    documents = {"geojson": render_geojson, "svg": contour_map.render_svg}
    return OperationResult(body, warnings, documents)


def _parse_levels_db(text: str | None, lowest_db: float) -> list[float]:
    if text is None:
        return [lowest_db + 5.0 * step for step in range(7)]
    try:
        levels = sorted({float(part) for part in text.replace(",", " ").split()})
    except ValueError:
        levels = []
    if not 0 < len(levels) <= MAX_LEVELS or not all(20 <= level <= 160 for level in levels):
        template = "{option} must be up to {limit} numbers from 20 to 160, like 55,60; got {text!r}"
        raise InputError("invalid_levels", template, option=_LEVELS, limit=MAX_LEVELS, text=text)
    return levels


def _parse_centre(options: Mapping[str, Any]) -> LocalProjection | None:
    centre = options["latitude"], options["longitude"]
    if centre.count(None) == 1:
        raise InputError("incomplete_centre", "give {names}, or neither", names=_CENTRE_OPTIONS)
    return None if None in centre else LocalProjection(*centre)


def _find_airport_zone(airports: Airports, centre: LocalProjection) -> str | None:
    """Return the zone of the nearest of `airports` or, with none, of any airport that is near."""
    if not len(airports):
        latitude, longitude = np.array([[centre.latitude], [centre.longitude]])
        airports, distance_m = find_nearest_airports(latitude, longitude)
        airports = airports.take(distance_m < _MAX_ZONE_DISTANCE_M)
    distance_m = np.hypot(*centre.project(airports.latitude, airports.longitude))
    return airports.timezone[distance_m.argmin()] if len(airports) else None


def _check_ground_elevation(traffic: Traffic) -> None:
    lowest_m = min(leg.path.points_m[:, 2].min() for leg in traffic.legs)
    if lowest_m > _MAX_LOWEST_HEIGHT_M:
        raise InputError(
            "implausible_elevation",
            "the contours are empty, and no flight is lower than {lowest_m:.0f} m above ground at"
            " {elevation_m:.0f} m, the airport's elevation: give {option}",
            lowest_m=lowest_m,
            elevation_m=traffic.elevation_m,
            option=Option("elevation_m"),
        )


def _label_points(names: Array, east_m: Array, north_m: Array) -> svg_map.Points:
    return dict(zip(names, zip(east_m, north_m, strict=True), strict=True))


def _describe_coverage(
    samples: Samples, bands: Sequence[Band], airports: svg_map.Points
) -> Iterator[Message]:
    """Yield warnings about empty or clipped bands, and about `airports` outside the grid."""
    lowest_db, peak_db = bands[0].from_db, samples.level_db.max()
    if peak_db <= lowest_db:
        template = "The level is nowhere above {lowest_db:g} dB: it peaks at {peak_db:.1f} dB."
        yield Message("empty_contours", template, lowest_db=lowest_db, peak_db=peak_db)
    elif clipped := [f"{band.from_db:g}" for band in bands if band.clipped]:
        template = (
            "The contour leaves the grid at {clipped} dB, so the areas of the bands that are marked"
            " clipped are lower bounds. Give higher {levels}, or a greater {width}."
        )
        yield Message(
            "clipped_contours", template, clipped=Joined(clipped), levels=_LEVELS, width=_WIDTH
        )
    low_m, high_m = samples.corners_m
    if names := [name for name, at in airports.items() if ((at < low_m) | (at > high_m)).any()]:
        template = (
            "The areas exclude the contours at {names}, outside the grid. Give a greater {width},"
            " or {centre}."
        )
        yield Message(
            "unmapped_airports", template, names=Joined(names), width=_WIDTH, centre=_CENTRE_OPTIONS
        )


_CENTRE = "The centre's {}; by default the busiest airport's."
_OPTIONS = (
    FieldSpec(
        "metric",
        FieldType.CHOICE,
        "laeq, lden, ldn, lnight and wecpnl average over the period; sel and epnl sum its flights;"
        " lamax is that of the loudest.",
        choices=tuple(CONTOUR_METRICS),
        default="laeq",
    ),
    FieldSpec(
        "levels", FieldType.TEXT, "The contours in dB, such as 55,60,65. By default, every 5 dB."
    ),
    FieldSpec("flight", FieldType.CODE, "One callsign or icao24, for its footprint alone."),
    FieldSpec(
        "hours",
        FieldType.NUMBER,
        "The period that the tracks represent: in a daily metric, 24 for each day or night. By"
        " default, the time that they span.",
        minimum=0.001,
        maximum=10_000,
    ),
    FieldSpec(
        "default_type",
        FieldType.CODE,
        "The type that substitutes for flights of no known type, other than slow ones.",
        default="A320",
    ),
    FieldSpec(
        "cells",
        FieldType.INTEGER,
        "The minimum resolution of the contours, as grid points along a side. Cells are refined"
        " further until the areas converge.",
        minimum=20,
        maximum=500,
        default=200,
    ),
    FieldSpec(
        "width_km",
        FieldType.NUMBER,
        "The side of a square grid. By default the grid is fitted to the lowest contour.",
        unit="km",
        minimum=1,
        maximum=200,
    ),
    replace(build_latitude_field("latitude", _CENTRE.format("latitude")), required=False),
    replace(build_longitude_field("longitude", _CENTRE.format("longitude")), required=False),
    replace(
        schema.ELEVATION,
        description="The ground's height above sea level; by default each flight's airport's.",
        required=False,
    ),
    schema.QNH,
    *PERIOD_OPTIONS,
)
_MONITORS = replace(
    schema.MONITORS,
    description="The noise model's monitors, near which its fitted correction is used.",
    required=False,
)
_EXAMPLE_OPTIONS = {"elevation_m": 0, "qnh_hpa": 1013.25, "cells": 40}
CONTOURS: Operation[Any] = Operation(
    "contours",
    "/v1/noise/contours",
    "Map the noise of real tracks with Doc 29: each band's area, as GeoJSON or as an SVG map.",
    compute_contours,
    inputs=(schema.TRACKS, schema.TYPES, _MONITORS),
    options=_OPTIONS,
    formats=("geojson", "svg"),
    build_example=lambda: {"tracks": schema.build_example_tracks(), **_EXAMPLE_OPTIONS},
)
