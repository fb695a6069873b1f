import numpy as np
import polars as pl
import pytest

from overflight.aviation.tracks.fields import POSITIONS, SEGMENTS
from overflight.aviation.tracks.simulation import MIDNIGHT, generate_segments, generate_tracks
from overflight.formats.loader import load_table
from overflight.formats.table import InputFile, ReadOptions
from overflight.formats.writers import build_frame, write_table
from overflight.schema.timestamps import format_times
from overflight.schema.validation import InputError
from overflight.services.operations import OperationRequest, encode_result, prepare_operation
from overflight.tasks.base import TrainingContext
from overflight.tasks.congestion import TASK
from overflight.tasks.congestion.methods import OrderedClassifier
from overflight.tasks.congestion.operations.indicators.measurement import measure_traffic
from overflight.tasks.congestion.operations.look_ahead import forecast_indicators
from overflight.tasks.congestion.trainer import fit_parameters
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_task

OPERATIONS = {operation.command: operation for operation in TASK.operations}
EXAMPLE = OPERATIONS["indicators"].build_example()
EIGHT_UTC = MIDNIGHT + 8 * 3600


@pytest.fixture(scope="module")
def model():
    rows = TASK.generate_training_rows(0)
    return TASK.load_model(fit_parameters(rows, OrderedClassifier, TrainingContext({})))


@pytest.fixture(scope="module")
def day():
    return {
        "tracks": build_frame(generate_tracks(hours=3, step_s=60), POSITIONS).to_dicts(),
        "segments": build_frame(generate_segments(), SEGMENTS).to_dicts(),
    }


def run_command(command, records, model=None, **options):
    operation = OPERATIONS[command]
    request = OperationRequest({}, records, options, ReadOptions())
    return operation.run(
        prepare_operation(operation, request, lambda: model or pytest.fail("needs no model"))
    )


def reload_rows(result, schema):
    return load_table([InputFile("rows.csv", write_table(result.body["rows"], "csv"))], schema)


def replace_segment_fields(records, **segment):
    return records | {"segments": [row | segment for row in records["segments"]]}


@pytest.mark.parametrize("command", OPERATIONS)
def test_every_example_gives_rows(command, model):
    result = run_command(command, OPERATIONS[command].build_example(), model)
    assert result.body["rows"].height > 0
    assert b"NaN" not in encode_result(result)


def test_indicators_need_no_model_and_their_file_trains_the_task_as_it_is(day):
    result = run_command("indicators", replace_segment_fields(day, capacity=None))
    assert result.body["rows"]["saturation"].is_null().all()
    assert result.body["rows"]["time"][0] == "2025-06-02T06:00:00Z"
    training = train_task(TASK, reload_rows(result, TASK.training))
    assert (len(training.rows), training.excluded) == (9 * 12, [])


def test_levels_are_those_that_predict_gives_for_the_same_rows(day, model):
    result = run_command("levels", day, model)
    table = reload_rows(result, TASK.request)
    predicted = score_batch(model, table.rows, table.row_errors).prediction.columns
    assert result.body["rows"]["label"].to_list() == predicted["label"].tolist()
    assert result.body["rows"]["level"].n_unique() == 4


def test_an_undeclared_capacity_is_assumed_and_raises_no_alert(model):
    result = run_command("levels", replace_segment_fields(EXAMPLE, capacity=None), model)
    (row,) = result.body["rows"].to_dicts()
    assert (row["capacity_basis"], row["alert"]) == ("assumed", None)
    assert result.warnings[0].code == "assumed_capacity"


def test_an_outage_has_no_level_and_is_warned_of(day, model):
    received = [row for row in day["tracks"] if "T07:" not in row["time"]]
    result = run_command("levels", day | {"tracks": received}, model)
    blank = result.body["rows"].filter(pl.col("level").is_null())
    assert (blank.height, set(blank["status"])) == (36, {"unknown"})
    assert result.warnings[0].code == "unknown_intervals"
    assert result.warnings[0].parameters == {"count": 36, "total": 108}


def test_dropped_and_on_segment_fractions_are_reported():
    invalid = [EXAMPLE["tracks"][0] | {"latitude": 95}] * 4
    body = run_command("indicators", EXAMPLE | {"tracks": EXAMPLE["tracks"] + invalid}).body
    assert (body["positions"], body["dropped_share"]) == (16, 0.25)
    assert body["on_segment_share"] == pytest.approx(8 / 12)


def test_listed_flights_sum_to_the_counts(day):
    counts = ["flow", "entries", "peak_occupancy"]
    flights = run_command("flights", day).body["rows"]
    totals = flights.group_by("segment", "time").agg(pl.col(f"in_{name}").sum() for name in counts)
    rows = run_command("indicators", day).body["rows"].join(totals, ["segment", "time"], "left")
    for name in counts:
        assert rows[name].to_list() == rows[f"in_{name}"].fill_null(0).to_list()

    selection = run_command("flights", day, segment="BIRCH-CEDAR", at="2025-06-02T10:07:00+02:00")
    assert selection.body["rows"].equals(
        flights.filter(segment="BIRCH-CEDAR", time="2025-06-02T08:00:00Z")
    )


def test_an_aircraft_heading_for_the_gate_is_expected_there_and_one_past_it_is_not(model):
    (row,) = run_command("look-ahead", EXAMPLE, model).body["rows"].to_dicts()
    assert (row["time"], row["inbound"], row["flow"]) == ("2025-06-02T08:15:00Z", 1, 1)


def test_the_look_ahead_uses_nothing_later_than_its_time(day, model):
    (at,) = format_times([EIGHT_UTC])
    truncated = day | {"tracks": [row for row in day["tracks"] if row["time"] <= at]}
    replayed, live = (
        run_command("look-ahead", r, model, at=at).body["rows"] for r in (day, truncated)
    )
    assert replayed.equals(live)
    assert replayed["level"].is_not_null().all()


def test_a_position_dated_years_ahead_does_not_move_the_look_ahead(day, model):
    outlier = day["tracks"][0] | {"time": "2096-01-01T00:00:00Z"}
    result = run_command("look-ahead", day | {"tracks": [*day["tracks"], outlier]}, model)
    assert result.body["rows"].equals(run_command("look-ahead", day, model).body["rows"])
    assert "future_positions" in [warning.code for warning in result.warnings]


def test_the_look_ahead_from_a_silent_feed_is_unknown(day, model):
    for at in ("2025-06-02T09:10:00Z", "2025-07-02T09:10:00Z"):
        result = run_command("look-ahead", day, model, at=at)
        assert result.body["rows"]["flow"].is_null().all()
        assert result.warnings[-1].code == "unknown_forecast"
        assert result.warnings[-1].parameters == {"count": 9}


def test_the_look_ahead_beats_the_last_interval_and_the_mean():
    tracks, segments = generate_tracks(seed=1, hours=6, step_s=60), generate_segments()
    traffic = measure_traffic(tracks, segments)
    flows = traffic.cells["flow"]
    expected = [
        forecast_indicators(tracks.take(tracks["time"] <= now), segments, now)["flow"]
        for now in traffic.interval_starts[8:]
    ]
    error, last_interval_error, mean_error = (
        np.abs(forecast - flows[:, 8:]).mean()
        for forecast in (np.transpose(expected), flows[:, 7:-1], flows[:, 8:].mean(1)[:, None])
    )
    assert error < 0.8 * min(last_interval_error, mean_error)


@pytest.mark.parametrize("command", OPERATIONS)
def test_one_position_gives_unknown_flow(command, model):
    result = run_command(command, EXAMPLE | {"tracks": EXAMPLE["tracks"][:1]}, model)
    assert all(row["flow"] is None for row in result.body["rows"].to_dicts())
    assert {"unknown_intervals", "unknown_forecast"} & {w.code for w in result.warnings}


@pytest.mark.parametrize(
    ("command", "records", "options", "code", "named"),
    [
        ("indicators", EXAMPLE | {"tracks": [{"icao24": "a"}]}, {}, "no_positions", "tracks"),
        (
            "indicators",
            EXAMPLE | {"segments": EXAMPLE["segments"] * 2},
            {},
            "duplicate_segment",
            "2 times",
        ),
        ("alerts", replace_segment_fields(EXAMPLE, capacity=None), {}, "no_capacity", "capacity"),
        ("flights", EXAMPLE, {"segment": "SOUTH"}, "unknown_segment", "SOUTH-NORTH"),
        ("flights", EXAMPLE, {"at": "2020-01-01T00:00Z"}, "time_not_covered", "period"),
        ("look-ahead", EXAMPLE, {"at": "2020-01-01T00:00Z"}, "time_not_covered", "first position"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(command, records, options, code, named):
    with pytest.raises(InputError, match=named) as raised:
        run_command(command, records, **options)
    assert raised.value.message.code == code
