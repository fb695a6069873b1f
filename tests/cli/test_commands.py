import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from overflight.cli.output import format_cli_option
from overflight.errors import Option
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import OPERATIONS, TASKS

EVENTS_HEADER = "id,aircraft_type,operation,distance_m,height_m\n"
FAST_TRAINING = "train noise --method surfaces"


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "overflight", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"sklearn", "scipy", "openap", "pandas", "fastapi", "sqlalchemy"}


@pytest.mark.parametrize("task", TASKS)
def test_a_sample_trains_a_model_whose_basis_is_simulated(overflight, task):
    overflight(f"sample {task} --out sample.csv")
    if task in ("noise", "fuel"):  # which are slow to train
        Path("sample.csv").write_text("\n".join(Path("sample.csv").read_text().split("\n")[:150]))
    assert "It is now active" in overflight(f"train {task} sample.csv").stdout
    overflight(f"sample {task} --seed 1 --out later.parquet")
    scores = json.loads(overflight(f"evaluate {task} later.parquet --json").stdout)
    assert scores["basis"] == "simulated"
    assert scores["scored_rows"] > 0
    assert len(scores["scores"]) > 1
    overflight(f"predict {task} later.parquet --out scored.csv")
    scored = pl.read_csv("scored.csv", infer_schema=False)
    assert set(scored["basis"]) == {"simulated"}
    assert set(scored["model_version"]) == {scores["model"]["version"]}


def test_training_prints_each_level_on_a_line_that_fits_a_terminal(overflight):
    overflight("sample congestion --out sample.csv")
    lines = overflight("train congestion sample.csv").stdout.splitlines()
    table = [line.split() for line in lines[lines.index("levels:") + 1 :][:5]]
    assert [cells[1] for cells in table] == ["label", "very_smooth", "smooth", "mild", "severe"]
    assert table[0][-1] == "proximity"
    assert max(len(line) for line in lines if "report.html" not in line) <= 100


def test_predict_keeps_every_row_in_order_and_exits_1_if_any_failed(overflight, monkeypatch):
    monkeypatch.setattr("overflight.formats.chunks.CHUNK_ROWS", 2)
    lines = ["B738,arrival,-1,0", "ZZZZ,arrival,500,300", "B738,arrival,500,300"]
    lines += ["B738,arrival,far,300", "B738,arrival,5000,300"]
    Path("in.csv").write_text(EVENTS_HEADER + "".join(f"00{i},{x}\n" for i, x in enumerate(lines)))
    output = overflight("predict noise in.csv --out out.csv", status=1).output
    assert "3 rows could not be scored" in output
    assert "in.csv, line 5: distance_m" in output
    out = pl.read_csv("out.csv", schema_overrides={"id": pl.String})
    assert out["id"].to_list() == ["000", "001", "002", "003", "004"]
    assert out["error"].is_null().to_list() == [False, False, True, False, True]
    assert out["level_db"][2] > out["level_db"][4] + 10


def test_echoed_numbers_are_numbers_in_a_workbook_and_names_stay_text(overflight):
    Path("in.csv").write_text(
        "id;seats;unclear;runway;aircraft_type;operation;distance_m;height_m\n"
        "007;189;1.100;27;B738;arrival;500,5;300\n"
    )
    overflight("predict noise in.csv --out out.xlsx")
    echoed = pl.read_excel("out.xlsx").row(0)[:8]
    assert echoed == ("007", 189, "1.100", "27", "B738", "arrival", 500.5, 300)


def test_predict_does_not_write_over_its_input(overflight):
    Path("in.csv").write_text(text := EVENTS_HEADER + "1,B738,arrival,500,300\n")
    assert "also an input" in overflight("predict noise in.csv --out ./in.csv", status=1).output
    assert Path("in.csv").read_text() == text


def test_a_failed_training_names_its_cause_and_changes_nothing(overflight, models_dir):
    registry = get_model_registry(models_dir, "fuel")
    expected = (registry.list_versions(), registry.get_active_version())
    Path("in.csv").write_text("aircraft_type,distance_km,fuel_kg\nA320,500,2500\nA320,-5,2500\n")
    assert "1: distance_km must be" in overflight("train fuel in.csv", status=1).output
    assert (registry.list_versions(), registry.get_active_version()) == expected


def test_a_measured_model_is_not_replaced_automatically_by_a_simulated_or_a_worse_one(
    overflight, models_dir
):
    registry = get_model_registry(models_dir, "noise")
    overflight("sample noise --out sample.csv")
    events = pl.read_csv("sample.csv", infer_schema_length=None).sort("time")
    events[:200].write_csv("sample.csv")
    events = events.drop("simulated")
    events[:400].write_csv("accurate.csv")
    offsets_db = np.r_[np.full(160, 8.0), np.zeros(40)]  # a microphone that was repaired
    events[400:600].with_columns(pl.col("^.*_db$") + offsets_db).write_csv("biased.csv")

    overflight(f"{FAST_TRAINING} accurate.csv")
    accurate = registry.get_active_version()
    assert registry.read_card(accurate).basis == "measured"
    assert "it is simulated" in overflight(f"{FAST_TRAINING} sample.csv").stdout
    assert "it is worse" in overflight(f"{FAST_TRAINING} biased.csv").stdout
    assert registry.get_active_version() == accurate
    overflight(f"{FAST_TRAINING} biased.csv --activate")
    assert registry.get_active_version() != accurate
    overflight("models rollback noise")
    assert f"{accurate}  active  measured" in overflight("models list noise").stdout


def test_train_warns_first_if_a_baseline_beats_the_model(overflight):
    overflight("sample noise --out sample.csv")
    events = pl.read_csv("sample.csv", infer_schema_length=None)[:400]
    # Surfaces are fitted for each aircraft type, so they cannot learn an offset of a monitor.
    offsets_db = 12 * (pl.col("monitor").rank("dense") % 2)
    events.with_columns(pl.col("^.*_db$") - offsets_db).write_csv("events.csv")
    first_line = overflight(f"{FAST_TRAINING} events.csv").stdout.splitlines()[0]
    assert first_line.startswith("Warning: the model loses to")


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("no_activate"), "--no-activate"),
        (Option("sheet", "Flight log"), "--sheet 'Flight log'"),
        (Option("column", "row="), "--column row="),
        (Option("column", "fuel_kg=Block fuel:lb"), "--column fuel_kg='Block fuel:lb'"),
    ],
)
def test_an_option_is_worded_for_a_shell(option, expected):
    assert format_cli_option(option) == expected


def test_excluded_rows_are_counted_and_listed(overflight, models_dir):
    overflight("sample congestion --out sample.csv")
    rows = pl.read_csv("sample.csv")
    rows[1, "flow"] = -3
    rows.write_csv("sample.csv")
    assert "Excluded 1 rows" in overflight("train congestion sample.csv").output
    (listing,) = models_dir.glob("congestion/*/set-aside.csv")
    assert pl.read_csv(listing)["place"].to_list() == ["sample.csv, line 3"]


@pytest.mark.parametrize("command", OPERATIONS)
def test_an_operations_command_gives_what_its_route_gives(overflight, create_client, command):
    _, operation = OPERATIONS[command]
    example = dict(operation.build_example())
    if operation.inputs:
        response = (
            create_client().post(operation.path, json=example).json(object_hook=drop_location)
        )
    else:
        response = (
            create_client().get(operation.path, params=example).json(object_hook=drop_location)
        )
    line = [command, "--out", "response.json"]
    for index, spec in enumerate(operation.inputs):
        if spec.name in example:
            rows = pl.DataFrame(example.pop(spec.name), infer_schema_length=None)
            rows.write_csv(f"{spec.name}.csv")
            line += [f"--{spec.name.replace('_', '-')}"] * (index > 0) + [f"{spec.name}.csv"]
    for name, value in example.items():
        flag = f"--{name.replace('_', '-')}"
        line += [flag] if value is True else [flag, str(value)]
    overflight(line)
    written = json.loads(Path("response.json").read_text(), object_hook=drop_location)
    assert len(written) > 1
    # Each interface words the options in a warning for its own users, so the codes are compared.
    assert len(written.pop("warnings")) == len(written["warning_codes"])
    assert written == {name: response[name] for name in written}


def drop_location(members):
    """`place` is a line number for a file, and a row index for JSON."""
    return {name: value for name, value in members.items() if name != "place"}


@pytest.mark.parametrize("line", ["history backup --out copy.db", "monitor noise", "retrain fuel"])
def test_a_missing_database_is_not_created(overflight, line):
    assert "there is no history at" in overflight(line, status=1).output
    assert not list(Path().glob("*.db"))


def test_a_wrong_setting_is_named(overflight, monkeypatch):
    monkeypatch.setenv("OVERFLIGHT_ACCESS_LOG", "perhaps")
    assert "OVERFLIGHT_ACCESS_LOG: " in overflight("models list", status=1).output


def test_a_model_trained_in_winter_follows_daylight_saving_time_in_the_given_zone(
    overflight, create_client
):
    start, hours = datetime(2025, 1, 6, tzinfo=UTC), np.arange(24 * 21)
    levels_db = np.where(hours % 24 == 11, 75, 50) + np.random.default_rng(0).normal(
        size=len(hours)
    )
    times = [start + timedelta(hours=hour) for hour in hours.tolist()]
    pl.DataFrame({"monitor": "M", "time": times, "level_db": levels_db}).write_csv("log.csv")
    overflight("train forecast log.csv --timezone Europe/Paris")
    night = [{"time": f"2025-07-01T{hour:02}:00:00Z", "level_db": 50} for hour in range(6)]
    request = {"monitor": "M", "readings": night, "horizon": 12}
    steps = create_client().post("/v1/forecast/predict", json=request).json()["steps"]
    loudest = max(steps, key=lambda step: step["level_db"])
    assert datetime.fromisoformat(loudest["time"]) == datetime(2025, 7, 1, 10, tzinfo=UTC)
