"""Contour areas against uniform grids, standard footprints, and segments against phonometry."""

import json
import subprocess
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from benchmarks.harness import build_parser, print_table
from overflight.aviation.acoustics import doc29
from overflight.aviation.acoustics.anp import load_fleet
from overflight.aviation.acoustics.fields import METRICS, OPERATIONS
from overflight.aviation.acoustics.flight_path import FlightPath, build_standard_path
from overflight.aviation.acoustics.segment_method import PathNoise, convert_energy_to_db
from overflight.aviation.tracks.cleaning import clean_tracks
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.schema.batch import Array
from overflight.services.operations import OperationRequest, prepare_operation
from overflight.tasks.base import OperationContext
from overflight.tasks.noise.operations import CONTOURS, FOOTPRINT
from overflight.tasks.noise.operations.contours.bands import trace_grid_bands
from overflight.tasks.noise.operations.contours.legs import Leg, build_traffic
from overflight.tasks.noise.operations.contours.noise_field import Corrections, NoiseField
from overflight.tasks.noise.operations.contours.weighting import CONTOUR_METRICS, compute_weighting
from overflight.tasks.noise.operations.footprint import BANDS_DB, compute_footprint
from overflight.tasks.noise.operations.movements.preparation import prepare_movements
from overflight.tasks.noise.operations.movements.schema import generate_tracks

SIDE_M = np.linspace(-15_000, 15_000, 200)
LOWEST_DB = {"sel": 55, "lamax": 45}  # far below any contour that is drawn
REAL_PATHS = 24
FOOTPRINT_TYPES = "A320", "B738", "B77W", "CRJ9", "DH8D"
MIN_BAND_KM2 = 0.5
# Every nth flight of the Paris tracks, or 0 for simulated traffic, and the options.
CASES: list[tuple[int, dict[str, Any]]] = [
    (0, {"elevation_m": 0}),
    (0, {"elevation_m": 0, "cells": 20}),
    (0, {"elevation_m": 0, "metric": "lamax"}),
    (1, {"metric": "epnl", "flight": "AFR090"}),
    (1, {"metric": "lamax", "flight": "AFR090", "cells": 20}),
    (20, {}),
    (20, {"cells": 20}),
    (20, {"cells": 500}),
    (20, {"metric": "lden", "hours": 24, "levels": "35,40,45,50,55"}),
    (20, {"metric": "wecpnl", "hours": 24, "levels": "45,50,55,60,65"}),
    (20, {"metric": "lamax"}),
    (20, {"metric": "sel"}),
    (20, {"levels": "50,51,52,53,54,55", "width_km": 16}),
    (1, {}),
]
WIDE_METRICS = "sel", "epnl", "lamax"  # whose contours may leave the default window of 100 km
COARSE_CELL_M, LOW_PATH_M = 200, 300
SMALL_CONTOUR_KM2 = 30  # cells on a smaller contour get 16 x 16 points, and on others 4 x 4


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--peer", type=Path, help="a Python 3.13 that has phonometry")
    parser.add_argument("--map", type=Path, help="where to write the Paris map, as SVG")
    parser.add_argument("--convergence", action="store_true", help="takes several minutes")
    args = parser.parse_args()

    start = time.process_time()
    tracks = {"tracks": [InputFile.from_path(args.data / "exports/traffic_paris.json.gz")]}
    context = prepare_operation(
        CONTOURS, OperationRequest(tracks, {}, {}, ReadOptions()), reject_model_load
    )
    result = CONTOURS.run(context)
    title = f"Paris, read and mapped in {time.process_time() - start:.1f} s of CPU"
    print_table(title, result.body["bands"].columns, result.body["bands"].rows())
    if args.map:
        args.map.write_text(result.documents["svg"](), "utf-8")

    areas = FOOTPRINT.run(
        prepare_operation(FOOTPRINT, OperationRequest({}, {}, {}, ReadOptions()), reject_model_load)
    )
    wide = areas.body["areas"].pivot(
        "band", index=["operation", "aircraft_type"], values="area_km2"
    )
    print_table(
        "EPNL footprints, km²", wide.columns, wide.sort("operation", "aircraft_type").rows()
    )

    if args.convergence:
        print_table(
            f"Bands over {MIN_BAND_KM2} km² against uniform grids",
            ["flights", "options", "CPU, s", "areas, km²", "converged, km²", "largest error, %"],
            (measure_convergence(context, *case) for case in CASES),
        )
        print(f"\nLargest error of a footprint's band: {measure_footprint_error():.2f} %")

    if args.peer:
        standard = [
            build_standard_path(load_fleet()[name], op)
            for name in FOOTPRINT_TYPES
            for op in OPERATIONS
        ]
        sets = {"standard": standard, "Paris": select_paris_paths(context)}
        print_table(
            "Against phonometry, on 200 x 200 points",
            [
                "paths",
                "metric",
                "points",
                "mean difference, dB",
                "largest, dB",
                "CPU, s",
                "its CPU, s",
            ],
            (
                [name, metric, *compare_with_peer(paths, metric, args.peer)]
                for name, paths in sets.items()
                for metric in LOWEST_DB
            ),
        )


def reject_model_load() -> Any:
    raise AssertionError("physics needs no model")


def list_legs(context: OperationContext[Any]) -> tuple[list[Leg], Array]:
    """Return the legs that `contours` maps, and the times of their positions."""
    movements = prepare_movements(context)
    if context.options["flight"]:
        movements = movements.select_flight(context.options["flight"])
    projection = movements.find_centre()
    traffic = build_traffic(
        movements.select_region(projection), projection, "A320", context.options["elevation_m"]
    )
    return traffic.legs, movements.positions.time


def measure_convergence(
    context: OperationContext[Any], stride: int, options: dict[str, Any]
) -> list[Any]:
    tracks = clean_tracks(context.tables["tracks"] if stride else Table(generate_tracks()))
    tracks = replace(tracks, rows=tracks.rows.take(tracks.rows["flight"] % max(stride, 1) == 0))
    context = replace(context, tables={"tracks": tracks}, options={**context.options, **options})
    start = time.process_time()
    body = CONTOURS.run(context).body
    seconds = time.process_time() - start

    legs, position_s = list_legs(context)
    zone = ZoneInfo(body["local_timezone"] or "UTC")
    weights = compute_weighting(
        context, position_s, np.array([leg.time for leg in legs]), zone
    ).weights
    metric = CONTOUR_METRICS[context.options["metric"]].event_metric
    field = NoiseField([leg.path for leg in legs], weights, metric, Corrections())
    half_width_m = 500 * (
        context.options["width_km"] or (200 if body["metric"] in WIDE_METRICS else 100)
    )
    areas = body["bands"]["area_km2"].to_numpy()
    converged = count_band_areas_km2(field, body["bands"]["from_db"].to_numpy(), half_width_m)
    error = abs(areas - converged)[converged > MIN_BAND_KM2] / converged[converged > MIN_BAND_KM2]
    listed = (" ".join(f"{area:.4g}" for area in row) for row in (areas, converged))
    flights = f"{body['flights']} {'at Paris' if stride else 'simulated'}"
    return [flights, options or "default", seconds, *listed, 100 * float(error.max(initial=0))]


def count_band_areas_km2(field: NoiseField, levels_db: Array, half_width_m: float) -> Array:
    """Count points on uniform grids, with no interpolation and no error estimate.

    A coarse grid covers the window. Each of its cells that is beside a contour or a low path is a
    small window with a fine grid of its own.
    """
    from scipy.ndimage import maximum_filter, minimum_filter

    def compute_level_db(east_m: Array, north_m: Array) -> Array:
        indices = range(len(field.paths))
        return field.compute_level_db(east_m.ravel(), north_m.ravel(), indices).reshape(
            east_m.shape
        )

    edges_m = np.linspace(-half_width_m, half_width_m, round(2 * half_width_m / COARSE_CELL_M) + 1)
    cell_m = edges_m[1] - edges_m[0]
    east_m, north_m = np.meshgrid(*[edges_m[:-1] + cell_m / 2] * 2, indexing="ij")
    coarse_db = compute_level_db(east_m, north_m)
    nodes_m = np.concatenate([path.points_m for path in field.paths])
    low_paths = np.histogram2d(*nodes_m[nodes_m[:, 2] < LOW_PATH_M, :2].T, [edges_m, edges_m])[0]

    above = coarse_db[..., None] > levels_db
    beside = maximum_filter(above, (3, 3, 1)) & ~minimum_filter(above, (3, 3, 1))
    is_small = above.sum(axis=(0, 1)) * cell_m**2 / 1e6 < SMALL_CONTOUR_KM2
    finest = beside[..., is_small].any(axis=-1) | maximum_filter(low_paths > 0, 3)
    fractions = above.astype(float)
    for cells, side in ((finest, 16), (beside.any(axis=-1) & ~finest, 4)):
        east_step_m, north_step_m = cell_m * ((np.mgrid[:side, :side] + 0.5) / side - 0.5)
        fine_db = compute_level_db(
            east_m[cells, None] + east_step_m.ravel(), north_m[cells, None] + north_step_m.ravel()
        )
        fractions[cells] = (fine_db[..., None] > levels_db).mean(axis=1)
    return -np.diff(fractions.sum(axis=(0, 1)), append=0) * cell_m**2 / 1e6


def measure_footprint_error() -> float:
    """Return the largest error in percent, against a grid with ten times the points."""
    errors = []
    for name, operation, metric in product(FOOTPRINT_TYPES, OPERATIONS, METRICS):
        path = build_standard_path(load_fleet()[name], operation)
        end = np.arcsinh(path.points_m[:, 0].max() / 1000)
        axes_m = 1000 * np.sinh(np.linspace(-3.4, end, 900)), 100 * np.sinh(np.arange(200) / 34)
        level_db = convert_energy_to_db(PathNoise(path, metric).compute_grid_energy(*axes_m))
        halves = trace_grid_bands(*axes_m, level_db, list(BANDS_DB.values()))
        errors += [
            abs(band.area_km2 / (2 * half.area_km2) - 1)
            for band, half in zip(compute_footprint(path, metric), halves, strict=True)
            if 2 * half.area_km2 > MIN_BAND_KM2
        ]
    return 100 * max(errors)


def select_paris_paths(context: OperationContext[Any]) -> list[FlightPath]:
    """Real climbs and descents that come low over the grid, evenly through the list."""
    paths = [leg.path for leg in list_legs(context)[0]]
    low = [p for p in paths if (abs(p.points_m) < (SIDE_M[-1], SIDE_M[-1], 500)).all(axis=1).any()]
    return low[:: len(low) // REAL_PATHS][:REAL_PATHS]


def compare_with_peer(paths: list[FlightPath], metric: str, peer: Path) -> list[Any]:
    start = time.process_time()
    levels_db = np.array(
        [
            convert_energy_to_db(PathNoise(path, metric).compute_grid_energy(SIDE_M, SIDE_M))
            for path in paths
        ]
    )
    seconds = time.process_time() - start
    with tempfile.TemporaryDirectory() as directory:
        cases, results = Path(directory, "cases.json"), Path(directory, "levels.npz")
        cases.write_text(
            json.dumps([build_peer_case(p, metric) for p in paths], default=np.ndarray.tolist)
        )
        script = Path(__file__).with_name("contours_peer.py")
        subprocess.run([peer, script, cases, results], check=True)
        with np.load(results) as result:
            peer_db, peer_seconds = result["levels"], float(result["seconds"].sum())
    differences_db = abs(levels_db - peer_db)[np.maximum(levels_db, peer_db) >= LOWEST_DB[metric]]
    return [
        len(differences_db),
        float(differences_db.mean()),
        float(differences_db.max()),
        seconds,
        peer_seconds,
    ]


def build_peer_case(path: FlightPath, metric: str) -> dict[str, Any]:
    """The same nodes and NPD tables, with the type's offset in the tables."""
    sel, lamax = (path.aircraft.npd[name, path.operation] for name in ("sel", "lamax"))
    offset_db = path.aircraft.offset_db[path.operation]
    return {
        "path": np.column_stack([path.points_m, path.power, path.speed_mps]),
        "powers": sel.powers,
        "distances": doc29.NPD_DISTANCES_M,
        "exposure_levels": sel.levels_db + offset_db,
        "maximum_levels": lamax.levels_db + offset_db,
        "x": SIDE_M,
        "y": SIDE_M,
        "mounting": path.aircraft.mounting,
        "metric": "exposure" if metric == "sel" else "maximum",
    }


if __name__ == "__main__":
    main()
