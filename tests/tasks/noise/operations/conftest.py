import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from overflight.aviation.geodesy import LocalProjection
from overflight.formats.table import ReadOptions
from overflight.schema.timestamps import format_times
from overflight.services.operations import OperationRequest, prepare_operation


class Scene:
    """Simulated tracks and monitors, in metres from a centre and seconds from noon UTC."""

    NOON_S = 1_750_075_200

    def __init__(self, latitude=55.0, longitude=3.0):
        self.projection = LocalProjection(latitude, longitude)

    def format_time(self, seconds):
        return format_times([self.NOON_S + float(seconds)])[0]

    def locate_point(self, east_m, north_m):
        latitude, longitude = self.projection.unproject(east_m, north_m)
        return {"latitude": float(latitude), "longitude": float(longitude)}

    def build_monitor(self, name, east_m, north_m, elevation_m=0):
        return {"monitor": name, "elevation_m": elevation_m} | self.locate_point(east_m, north_m)

    def build_flight(
        self,
        name,
        at_s=0,
        *,
        north_m=0,
        altitude_m=400,
        climb=0,
        span_s=(-200, 200),
        speed_mps=80,
        **columns,
    ):
        """Return an eastward flight that is due north of the centre at `at_s`."""
        return [
            {"time": self.format_time(at_s + s), "icao24": name.lower(), "callsign": name}
            | self.locate_point(speed_mps * s, north_m)
            | {"altitude_m": float(altitude_m + climb * speed_mps * s), "aircraft_type": "A320"}
            | columns
            for s in np.arange(span_s[0], span_s[1] + 1, 7)
        ]

    def build_landing(self, name, at_s=0, *, runway_m, ground_report=True, **columns):
        """Return a descent from the west that ends at the centre, at the altitude `runway_m`."""
        rows = self.build_flight(
            name, at_s, altitude_m=runway_m, climb=-0.05, span_s=(-140, 0), **columns
        )
        if ground_report:
            rows += self.build_flight(
                name, at_s, altitude_m=runway_m, span_s=(3, 3), on_ground=True
            )
        return rows

    @staticmethod
    def run_operation(operation, model=None, timezone=None, **options):
        names = [table.name for table in operation.inputs]
        records = {name: options.pop(name) for name in names if name in options}
        request = OperationRequest({}, records, options, ReadOptions(timezone=timezone))
        return operation.run(prepare_operation(operation, request, lambda: model))


@pytest.fixture
def scene():
    """At sea, where no airport is near."""
    return Scene()


@pytest.fixture
def create_scene():
    return Scene


@pytest.fixture
def models_dir(tmp_path):
    """An empty directory: these commands load no model, so no default model is built or copied."""
    return tmp_path / "models"


@pytest.fixture
def run_command(overflight):
    """Write each table to a CSV file and run a command. Return its JSON result, or its error."""

    def invoke_command(line, tracks, *, status=0, out="result.json", **tables):
        for name, rows in (tables | {"tracks": tracks}).items():
            pl.DataFrame(rows, infer_schema_length=None).write_csv(f"{name}.csv")
        options = "".join(f" --{name} {name}.csv" for name in tables)
        result = overflight(f"{line} tracks.csv{options} --out {out}", status)
        if status:
            return " ".join(result.output.split())
        text = Path(out).read_text("utf-8")
        return json.loads(text) if out.endswith("json") else text

    return invoke_command


@pytest.fixture
def zurich():
    return Scene(47.4647, 8.54917)
