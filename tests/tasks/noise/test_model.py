"""The noise task as the service uses it, on simulated events."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from overflight.aviation.acoustics.anp import load_fleet
from overflight.aviation.acoustics.fields import METRICS, OPERATIONS
from overflight.aviation.acoustics.simulation import generate_training_rows
from overflight.formats.json_codec import read_records
from overflight.formats.table import Table
from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.validation import InputError
from overflight.tasks.base import Fold, HeldOut, TrainingContext
from overflight.tasks.noise import TASK, trainer
from overflight.tasks.noise.config import CONFIG
from overflight.tasks.noise.evaluation import ablate_candidates, score_metric
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_default_model, train_task

pytestmark = pytest.mark.filterwarnings("error")

EVENTS = generate_training_rows(0, 2600)
TRAIN_ROWS, TEST_ROWS = EVENTS.take(slice(1800)), EVENTS.take(slice(1800, None))
SMALL_ROWS = TRAIN_ROWS.take(slice(None, None, 4))
WEATHER = ("wind_speed_mps", "wind_direction_deg", "temperature_c", "rain")
GEOMETRY = ("distance_m", "height_m")
REQUEST = {"aircraft_type": "B738", "operation": "arrival", "distance_m": 700, "height_m": 300}
REQUEST |= {"monitor": "NMT2", "metric": "sel"}
CONTEXT = TrainingContext({"method": "ensemble"})


class Response(NamedTuple):
    level_db: float
    width_db: float
    warnings: dict  # code -> parameters


@pytest.fixture(autouse=True)
def reduce_member_counts(monkeypatch):
    monkeypatch.setitem(vars(CONFIG), "surface_count", 3)
    monkeypatch.setitem(vars(CONFIG), "network_count", 3)


def clear_fields(rows, *names):
    return rows.replace(
        **{name: TASK.training.by_name[name].build_empty_column(len(rows)) for name in names}
    )


def select_hyperparameters(rows, context=CONTEXT):
    folds = [Fold(*map(rows.take, split)) for split in TASK.trainer.split_folds(rows)]
    return trainer.select_hyperparameters(rows, folds, context)


def fit_model(rows, method="ensemble"):
    context = TrainingContext({"method": method})
    hyperparameters = select_hyperparameters(rows, context)
    parameters = trainer.fit_parameters(rows, hyperparameters, context)
    return TASK.load_model(trainer.calibrate_intervals(parameters, hyperparameters, None))


def add_rise_with_distance(rows):
    wave_db = 30 * np.log10(rows["distance_m"] / 1000) + 6 * np.sin(rows["height_m"] / 60)
    return clear_fields(rows, "monitor", "epnl_db").replace(
        sel_db=rows["sel_db"] + wave_db, lamax_db=rows["lamax_db"] + wave_db
    )


@cache
def get_model(name="trained"):
    if name == "default":
        return TASK.load_model(train_default_model(TASK).parameters)
    rows = {
        "trained": TRAIN_ROWS,
        "small": SMALL_ROWS,
        "sel only": clear_fields(SMALL_ROWS, "epnl_db", "lamax_db"),
        "no geometry": clear_fields(SMALL_ROWS, *GEOMETRY),
        "rising": add_rise_with_distance(SMALL_ROWS),
    }
    return fit_model(rows[name])


def predict_one(model, **changes):
    """Return the `Response` to `REQUEST` with `changes`, or its row errors."""
    result = score_batch(model, *read_records([REQUEST | changes], TASK.request))
    if result.row_errors:
        return result.row_errors
    columns, warnings = result.prediction.columns, result.prediction.warnings
    return Response(
        columns["level_db"][0],
        columns["upper_db"][0] - columns["lower_db"][0],
        {message.code: message.parameters for message, mask in warnings.items() if mask[0]},
    )


def predict_levels(model, rows=TEST_ROWS, metric="sel"):
    return score_metric(model, rows, metric).get_numeric_column("level_db")


def compute_rmse(model, rows=TEST_ROWS):
    return np.sqrt(np.mean((predict_levels(model, rows) - rows["sel_db"]) ** 2))


def compute_widths(model, rows, metric="sel"):
    result = score_metric(model, rows, metric)
    return result.get_numeric_column("upper_db") - result.get_numeric_column("lower_db")


@pytest.mark.parametrize("metric", METRICS)
def test_model_beats_every_baseline_and_covers_later_events(metric):
    scores = TASK.evaluate_model(
        get_model(),
        clear_fields(TEST_ROWS, *{f"{m}_db" for m in METRICS if m != metric}),
        TRAIN_ROWS,
    ).scores
    model_scores = scores.pop("model")
    assert set(scores) == {"Doc 29", "group mean", "gradient boosting"}
    assert all(
        model_scores[f"{metric}_rmse_db"] < 0.95 * s[f"{metric}_rmse_db"] for s in scores.values()
    )
    assert 0.86 < model_scores[f"{metric}_coverage"] < 0.95


@pytest.mark.parametrize("name", ["default", "trained", "no geometry", "rising", "sel only"])
@pytest.mark.parametrize("path", ["sideways", "along a ray", "between"])
def test_going_further_away_never_adds_half_a_decibel(name, path):
    rng, flights, steps = np.random.default_rng(0), 150, 120
    rows = TEST_ROWS.take(np.arange(flights)).replace(
        aircraft_type=build_object_array(rng.choice(list(load_fleet()), flights).tolist()),
        metric=build_object_array(rng.choice(METRICS, flights).tolist()),
    )
    rows = RecordBatch.concat([rows, clear_fields(rows, "speed_mps", "monitor", *WEATHER)])
    start_m = 10 ** rng.uniform(0, 3.5, (2 * flights, 1))
    distance_m = start_m * (50_000 / start_m) ** np.linspace(0, 1, steps)
    growth = {"sideways": 0, "along a ray": 1, "between": 0.5}[path]
    sine = rng.choice([0, 0.02, 0.2, 0.7, 1], start_m.shape)
    height_m = np.minimum(sine * start_m * (distance_m / start_m) ** growth, 20_000)
    requests = rows.take(np.repeat(np.arange(2 * flights), steps))
    requests = requests.replace(distance_m=distance_m.ravel(), height_m=height_m.ravel())
    level_db = get_model(name).predict(requests).columns["level_db"].reshape(-1, steps)
    assert (level_db - np.minimum.accumulate(level_db, axis=1)).max() <= 0.5


def test_prediction_does_not_depend_on_the_other_rows(monkeypatch):
    monkeypatch.setattr("overflight.tasks.noise.model.CHUNK_ROWS", 1000)
    rows = TASK.request.build_batch(generate_training_rows(1, 2500).columns)
    rows["metric"][::3], rows["monitor"][::5] = "sel", None
    rows["airline"][2499], rows["distance_m"][1] = "NEW", np.nan
    batch = get_model().predict(rows).columns
    for row in (0, 1, 2, 2498, 2499):
        single = get_model().predict(rows.take([row])).columns
        assert single["upper_db"][0] == pytest.approx(batch["upper_db"][row], abs=1e-9)


def test_intervals_hold_at_monitors_with_an_event_or_two_and_no_geometry():
    rng, rows = np.random.default_rng(0), clear_fields(EVENTS, *GEOMETRY, "epnl_db", "lamax_db")
    site = rng.integers(20, size=len(rows))
    rows = rows.replace(
        monitor=build_object_array(f"site {code}" for code in site),
        sel_db=rng.normal(80, 4, (20, 2))[site, 1 * (rows["operation"] == "arrival")]
        + rng.normal(0, 3, len(rows)),
    )
    result = score_metric(
        fit_model(rows.take(slice(40))), test_rows := rows.take(slice(40, None)), "sel"
    )
    columns, measured_db = result.prediction.columns, test_rows["sel_db"][result.scored_mask]
    assert (
        0.85
        < np.mean(
            np.abs(measured_db - columns["level_db"]) < columns["upper_db"] - columns["level_db"]
        )
        < 0.97
    )


@pytest.mark.parametrize("names", [WEATHER, ("speed_mps", "airline", "runway", "time")])
def test_missing_optional_fields_match_a_model_trained_without_them(names):
    requests = clear_fields(TEST_ROWS, *names)
    assert compute_rmse(get_model("small"), requests) < 1.05 * compute_rmse(
        fit_model(clear_fields(SMALL_ROWS, *names))
    )
    assert np.all(
        compute_widths(get_model("small"), requests) > compute_widths(get_model("small"), TEST_ROWS)
    )


def test_known_monitor_replaces_missing_geometry():
    requests = clear_fields(TEST_ROWS, *GEOMETRY)
    assert (
        compute_rmse(get_model(), requests)
        < 1.05 * compute_rmse(get_model("no geometry"), requests)
        < 3
    )
    assert (
        compute_widths(get_model(), requests).mean() > compute_widths(get_model(), TEST_ROWS).mean()
    )


def test_given_geometry_wins_even_if_none_was_measured():
    near, width, warnings = predict_one(get_model("no geometry"))
    assert near - predict_one(get_model("no geometry"), distance_m=3000)[0] > 10
    assert "unmeasured_distance" in warnings
    assert width > predict_one(get_model("no geometry"), distance_m=None, height_m=None)[1]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"aircraft_type": "MD11"}, "unmeasured_type"),
        ({"monitor": "NEW"}, "new_name"),
        ({"route": "NEW"}, "new_name"),
        ({"distance_m": 30_000}, "extrapolated_geometry"),
        ({"height_m": 0}, "extrapolated_geometry"),
        ({"temperature_c": 55}, "extrapolated_condition"),
    ],
)
def test_unmeasured_value_gets_a_warning_and_a_wider_interval(change, code):
    typical = {"temperature_c": 12, "runway": "27", "route": "ARR27"}
    expected = predict_one(get_model(), **typical)
    level_db, width, warnings = predict_one(get_model(), **typical | change)
    assert not expected.warnings
    assert warnings[code].get("field", "aircraft_type") in change
    assert width > expected.width_db
    assert level_db == pytest.approx(predict_one(get_model("default"), **change)[0], abs=4)


def test_far_outside_the_measurements_the_level_is_that_of_the_physics():
    far = {"distance_m": 50_000}
    assert predict_one(get_model(), **far)[0] == pytest.approx(
        predict_one(get_model("default"), **far)[0]
    )


def test_unmeasured_metric_takes_the_correction_of_another():
    model, default = get_model("sel only"), get_model("default")
    sel_db, epnl_db = (
        predict_levels(model, metric=metric) - predict_levels(default, metric=metric)
        for metric in ("sel", "epnl")
    )
    # The trees are not carried over, so the corrections agree on average and not in every row.
    assert epnl_db.mean() == pytest.approx(sel_db.mean(), abs=0.1)
    assert np.corrcoef(sel_db, epnl_db)[0, 1] > 0.9
    sel, epnl = (predict_one(model, metric=metric) for metric in ("sel", "epnl"))
    assert epnl.width_db > sel.width_db
    assert "unmeasured_metric" in epnl.warnings


def test_outliers_raise_the_error_by_less_than_five_percent():
    outlier_db = 35.0 * (np.arange(len(SMALL_ROWS)) % 50 == 7)
    assert compute_rmse(
        fit_model(SMALL_ROWS.replace(sel_db=SMALL_ROWS["sel_db"] + outlier_db))
    ) < 1.05 * compute_rmse(get_model("small"))


def test_model_follows_a_lasting_shift_in_its_latest_events():
    louder = SMALL_ROWS.replace(
        sel_db=SMALL_ROWS["sel_db"] + 5 * (np.arange(len(SMALL_ROWS)) > 300)
    )
    test_rows = TEST_ROWS.replace(sel_db=TEST_ROWS["sel_db"] + 5)
    assert compute_rmse(
        fit_model(clear_fields(louder, "epnl_db", "lamax_db")), test_rows
    ) < 1.1 * compute_rmse(get_model("small"))


@pytest.mark.parametrize(("noisy_count", "min_ratio", "max_ratio"), [(200, 1.5, 9), (50, 0.7, 1.3)])
def test_calibration_follows_all_held_out_rows_but_not_one_window(
    noisy_count, min_ratio, max_ratio
):
    held_out, rows = SMALL_ROWS.take(slice(200)), SMALL_ROWS.take(slice(200, None))
    noise_db = np.random.default_rng(0).normal(0, 6, 200) * (np.arange(200) < noisy_count)
    held_out = held_out.replace(sel_db=held_out["sel_db"] + noise_db)
    hyperparameters = select_hyperparameters(rows)
    parameters = trainer.fit_parameters(rows, hyperparameters, CONTEXT)
    parameters = trainer.calibrate_intervals(
        parameters, hyperparameters, HeldOut(parameters, held_out)
    )
    sel, epnl = (compute_widths(TASK.load_model(parameters), rows, m) for m in ("sel", "epnl"))
    assert min_ratio < sel.mean() / epnl.mean() < max_ratio


def test_model_learns_the_background_floor_of_faint_events():
    def apply_background(rows):
        floor_db = np.maximum(rows["lamax_db"], np.quantile(EVENTS["lamax_db"], 0.25))
        return clear_fields(rows, "epnl_db").replace(lamax_db=floor_db)

    scores = TASK.evaluate_model(
        fit_model(apply_background(TRAIN_ROWS)),
        apply_background(TEST_ROWS),
        apply_background(TRAIN_ROWS),
    ).scores
    assert scores["model"]["lamax_rmse_db"] < scores["gradient boosting"]["lamax_rmse_db"]


def test_fifty_events_improve_on_the_physics():
    small = fit_model(TRAIN_ROWS.take(slice(None, None, 36)))
    assert compute_rmse(small) < 0.95 * compute_rmse(get_model("default"))
    assert TASK.evaluate_model(small, TEST_ROWS, None).scores["model"]["sel_coverage"] > 0.85


def test_identical_events_give_their_level():
    same = clear_fields(TRAIN_ROWS.take(np.zeros(30, dtype=int)), "time", "lamax_db")
    assert compute_rmse(fit_model(same), same) < 0.05


def test_too_few_events_are_rejected():
    with pytest.raises(InputError) as raised:
        fit_model(TRAIN_ROWS.take(slice(5)))
    assert raised.value.message.code == "too_few_rows"
    assert raised.value.message.parameters == {"minimum": 12, "count": 5}


def test_a_type_that_only_the_measurements_know_is_learnt(monkeypatch):
    monkeypatch.setitem(vars(CONFIG), "max_rows", 200)  # the rare type must outlast the thinning
    rare = np.isin(np.arange(len(SMALL_ROWS)), np.arange(0, 60, 4))
    rows = clear_fields(SMALL_ROWS, "epnl_db", "lamax_db").replace(
        aircraft_type=np.where(rare, "ZZZ9", SMALL_ROWS["aircraft_type"]),
        sel_db=SMALL_ROWS["sel_db"] - 18 * rare,
    )
    assert compute_rmse(fit_model(rows), rows.take(rare)) < 4


@pytest.mark.parametrize("method", ["surfaces", "networks", "observational"])
def test_a_published_method_models_each_common_type_and_leaves_the_rest_to_physics(method):
    rows = clear_fields(SMALL_ROWS, "epnl_db", "lamax_db")
    published = fit_model(rows.take(np.isin(rows["aircraft_type"], ["B738", "B744"])), method)
    test_rows = TEST_ROWS.take(TEST_ROWS["aircraft_type"] == "B738")
    assert compute_rmse(published, test_rows) < 0.45 * test_rows["sel_db"].std()
    level_db, _, warnings = predict_one(published, aircraft_type="B744")
    assert level_db == pytest.approx(predict_one(get_model("default"), aircraft_type="B744")[0])
    assert "unmodelled_type" in warnings


@pytest.mark.parametrize(
    ("change", "field", "text"),
    [
        ({"aircraft_type": "B738W"}, "aircraft_type", "close matches: B738"),
        ({"monitor": "NMT22", "distance_m": None, "height_m": None}, "monitor", "NMT2"),
        ({"height_m": 701}, "height_m", "slant distance"),
        ({"distance_m": -5}, "distance_m", "must be a number"),
        ({"monitor": None, "height_m": None}, "height_m", "is missing"),
    ],
)
def test_invalid_request_names_its_field(change, field, text):
    [error] = predict_one(get_model(), **change)
    assert error.field == field
    assert text in str(error.reason)


def test_a_height_that_was_rounded_past_the_distance_is_overhead():
    assert predict_one(get_model(), height_m=700.3) == predict_one(get_model(), height_m=700)


def test_default_model_ranks_types_and_warns_of_substitutes():
    default, departure = get_model("default"), {"operation": "departure"}
    levels = [
        predict_one(default, aircraft_type=t, **departure)[0]
        for t in ("B722", "B744", "B738", "C510")
    ]
    assert levels == sorted(levels, reverse=True)
    _, width, warnings = predict_one(default, aircraft_type="EC35")
    assert "substitute_type" in warnings
    assert width > predict_one(default)[1]


def test_every_type_has_a_plausible_level_in_every_operation_and_metric():
    records = [
        REQUEST | {"aircraft_type": aircraft_type, "operation": operation, "metric": metric}
        for aircraft_type in load_fleet()
        for operation in OPERATIONS
        for metric in METRICS
    ]
    level_db = score_batch(
        get_model("default"), *read_records(records, TASK.request)
    ).get_numeric_column("level_db")
    _, sel_db, lamax_db = level_db.reshape(-1, len(METRICS)).T
    assert 45 < level_db.min() < level_db.max() < 115
    assert np.all(sel_db > lamax_db)


def test_description_is_json_with_the_weights():
    facts = json.loads(json.dumps(get_model().describe(), allow_nan=False))
    assert "NMT1" in facts["monitors"]
    assert facts["measured_metrics"] == list(METRICS)
    assert {"surfaces", "networks", "trees"} < set(facts["shares"])


def test_report_lists_the_members_and_the_down_weighted_events():
    rows = clear_fields(SMALL_ROWS, "epnl_db", "lamax_db").take(slice(None, None, -1))
    rows = rows.replace(sel_db=rows["sel_db"] + 16.0 * (np.arange(len(rows)) == 300))
    result = train_task(TASK, Table(rows))
    assert result.parameters.learned.correction.outlier_rows.tolist() == [300]
    *_, members, outliers = TASK.build_report_sections(TASK, result)
    assert [cells[0] for cells in members.parts[0].rows][1:3] == ["Surfaces", "Networks"]
    assert outliers.parts[0].rows[0][-1] == f"{rows['sel_db'][300]:g}"


@pytest.mark.parametrize(
    ("member", "disabled"), [("surfaces", "network_count"), ("networks", "surface_count")]
)
def test_paper_member_lowers_the_error_on_a_smooth_interaction(monkeypatch, member, disabled):
    monkeypatch.setitem(vars(CONFIG), disabled, 0)
    rows = clear_fields(EVENTS, "epnl_db", "lamax_db", "time")
    interaction_db = 0.15 * (rows["wind_speed_mps"] - 4) * (rows["speed_mps"] - 85)
    rows = rows.replace(sel_db=rows["sel_db"] + interaction_db)
    train_indices, test_indices = np.split(np.random.default_rng(0).permutation(len(rows)), [800])
    model, test_rows = fit_model(rows.take(train_indices)), rows.take(test_indices)
    weight, _, ablated_rmse = ablate_candidates(model.parameters, test_rows, "sel")[member]
    assert weight > 0.3
    assert compute_rmse(model, test_rows) < 0.9 * ablated_rmse


@pytest.mark.parametrize(("row_offset", "factor"), [(1, 1), (0, 3.28)], ids=["flight", "feet"])
def test_wrong_geometry_in_a_tenth_of_the_events_costs_under_ten_percent(row_offset, factor):
    indices = np.arange(len(TRAIN_ROWS))
    is_corrupt = indices % 10 == 3
    indices, factors = indices - row_offset * is_corrupt, np.where(is_corrupt, factor, 1)
    rows = TRAIN_ROWS.replace(**{name: TRAIN_ROWS[name][indices] * factors for name in GEOMETRY})
    assert compute_rmse(fit_model(rows)) < 1.1 * compute_rmse(get_model())


def test_distant_events_with_larger_variance_are_not_outliers():
    rng, rows = np.random.default_rng(0), clear_fields(TRAIN_ROWS, "epnl_db", "lamax_db", "monitor")
    is_distant = rows["distance_m"] > np.quantile(rows["distance_m"], 0.75)
    rows = rows.replace(sel_db=rows["sel_db"] + is_distant * rng.normal(0, 6, len(rows)))
    hyperparameters = trainer.Hyperparameters(np.zeros((len(METRICS), 5)), ())
    parameters = trainer.fit_parameters(rows, hyperparameters, CONTEXT)
    assert len(parameters.learned.correction.outlier_rows) <= 5
