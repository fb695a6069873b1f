import numpy as np

from overflight.formats.json_codec import read_records
from overflight.formats.table import Table
from overflight.services.promotion import compare_models, find_better_baselines, find_duplicate_rows
from overflight.tasks.registry import TASKS
from overflight.tasks.training import generate_sample_rows, train_task

TASK = TASKS["forecast"]


def test_forecasts_of_different_steps_are_not_compared():
    rows = generate_sample_rows(TASK)
    rows = rows.take(np.flatnonzero(rows["monitor"] == rows["monitor"][0])[:400])
    fine, coarse = (
        TASK.load_model(train_task(TASK, Table(rows), {"step": step, "method": "svr"}).parameters)
        for step in ("10min", "1h")
    )
    comparison = compare_models(TASK, fine, fine, rows)
    assert comparison.candidate_loss == comparison.active_loss > 0
    assert compare_models(TASK, fine, coarse, rows) is None


def test_duplicate_is_found_in_another_zone_or_without_one():
    def build_rows(*times):
        return read_records([{"time": time, "level_db": 60} for time in times], TASK.training)[0]

    other_rows = build_rows("2025-01-01T12:00-05:00")
    for rows in (
        build_rows("2025-01-01T17:00Z", "2025-01-01T12:00Z"),
        build_rows("2025-01-01T12:00", "2025-01-01T17:00"),
    ):
        assert find_duplicate_rows(TASK, rows, other_rows).tolist() == [True, False]


def list_better_baselines(scores):
    warnings = find_better_baselines(scores)
    return [(warning.parameters["baseline"], warning.parameters["metric"]) for warning in warnings]


def test_best_baseline_is_named_for_each_ranking_metric_that_it_wins():
    scores = {
        "model": {"sel_rmse_db": 2.4, "lamax_rmse_db": 2, "sel_bias_db": 1, "mape_percent": 9},
        "group mean": {"sel_rmse_db": 2.2, "lamax_rmse_db": 2, "sel_bias_db": 0, "mape_percent": 1},
        "gradient boosting": {"sel_rmse_db": 1.4, "lamax_rmse_db": None},
    }
    assert list_better_baselines(scores) == [("gradient boosting", "sel_rmse_db")]


def test_variant_is_compared_only_with_its_own_baselines():
    errors = {"model": 3, "physics": 4, "model, no flight time": 6, "physics, no flight time": 7}
    scores = {name: {"mape_percent": error} for name, error in errors.items()}
    assert list_better_baselines(scores) == []
    scores["physics, no flight time"]["mape_percent"] = 5
    assert list_better_baselines(scores) == [("physics, no flight time", "mape_percent")]
