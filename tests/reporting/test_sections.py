"""The figures in the sections, against figures worked out another way."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, mean_absolute_percentage_error

from overflight.reporting import charts
from overflight.reporting.groups import group_by_name
from overflight.reporting.importance import build_importance_section
from overflight.reporting.residuals import Estimates, Quantity, build_residual_sections
from overflight.reporting.score_tables import ScoreFormat, build_score_table, compare_with_baselines
from overflight.schema.batch import RecordBatch, build_object_array
from overflight.tasks.registry import TASKS


def get_parts(name, trained):
    sections = TASKS[name].build_report_sections(TASKS[name], trained)
    return {part.title: part for section in reversed(sections) for part in section.parts}


def get_chart_values(chart):
    """A scatter plot's points, without its diagonal."""
    return (np.concatenate([trace[axis] for trace in chart.traces[:2]]) for axis in "xy")


@pytest.mark.parametrize(("name", "measure"), [("noise", "epnl_rmse_db"), ("forecast", "rmse_db")])
def test_the_points_are_those_that_the_trial_scored(trained, name, measure):
    measured, predicted = get_chart_values(get_parts(name, trained(name))["Each prediction"])
    scored = trained(name).validation.evaluation.scores["model"][measure]
    assert np.sqrt(np.mean((predicted - measured) ** 2)) == pytest.approx(scored)


def test_fuel_errors_by_group_add_up_to_the_trials(trained):
    parts, scores = get_parts("fuel", trained("fuel")), trained("fuel").validation.evaluation.scores
    mape = 100 * mean_absolute_percentage_error(*get_chart_values(parts["Each prediction"]))
    assert mape == pytest.approx(scores["model"]["mape_percent"])
    assert parts["By aircraft type"].traces[1]["x"][0] == pytest.approx(mape)


@pytest.mark.parametrize(
    ("name", "title", "measure", "whole"),
    [
        ("rules", "Predicted against measured", "accuracy", 1),
        ("congestion", "Level errors", "agreement_with_clustering_pct", 100),
    ],
)
def test_the_diagonal_holds_the_trials_accuracy(trained, name, title, measure, whole):
    cells = get_parts(name, trained(name))[title].traces[0]["text"]
    counts = np.array([[int(cell or 0) for cell in row] for row in cells])
    scored = trained(name).validation.evaluation.scores["model"][measure]
    assert whole * counts.trace() / counts.sum() == pytest.approx(scored)


def test_a_confusion_chart_has_the_truth_down_its_side():
    truth, said = np.random.default_rng(0).integers(3, size=(2, 200))
    shares = charts.build_confusion_chart("", "abc", truth, said, "").traces[0]["z"]
    assert shares == pytest.approx(confusion_matrix(truth, said, normalize="true"))


@pytest.mark.parametrize(("with_epnl", "examined"), [(1, ["SEL"]), (30, ["EPNL", "SEL"])])
def test_noise_is_examined_in_the_metrics_that_later_events_have(trained, with_epnl, examined):
    task, whole = TASKS["noise"], trained("noise")
    later = whole.validation.test_rows
    later = later.replace(epnl_db=np.where(np.arange(100) < with_epnl, later["epnl_db"], np.nan))
    evaluation = task.evaluate_model(task.load_model(whole.validation.parameters), later, None)
    sparse = replace(
        whole, validation=replace(whole.validation, test_rows=later, evaluation=evaluation)
    )
    parts = [part for section in task.build_report_sections(task, sparse) for part in section.parts]
    axes = [part.layout["xaxis"] for part in parts if part.title == "Each prediction"]
    assert [axis["title"]["text"] for axis in axes] == [f"Measured {m}, dB" for m in examined]
    assert {"EPNL", "SEL", "LAmax"} <= {part.title for part in parts}


def test_a_group_that_is_missed_stands_out():
    monitors = build_object_array(["good"] * 60 + ["bad"] * 40)
    measured = np.full(100, 80.0)
    predicted = measured + np.where(monitors == "bad", -3, 1)
    found = Estimates(Quantity("SEL", "dB"), measured, predicted, predicted - 2, predicted + 2)
    groups = [
        group_by_name("monitor", monitors),
        group_by_name("operation", build_object_array(["arrival"] * 100)),
    ]
    _, errors, coverage = build_residual_sections(found, groups, "")
    (by_monitor,) = errors.parts
    assert by_monitor.layout["yaxis"]["ticktext"] == ["good (60)", "bad (40)"]
    assert by_monitor.layout["yaxis2"]["ticktext"] == ("1.0, bias +1.0", "3.0, bias -3.0")
    assert "only operation with enough rows to judge is “arrival”" in errors.text
    assert coverage.parts[0].traces[0]["x"] == (100, 0)
    assert coverage.parts[0].traces[0]["marker"]["color"] == (charts.BLUE, charts.VERMILION)
    assert "60.0 %" in coverage.text
    assert "too narrow" in coverage.text


def test_a_rival_that_wins_is_said_to_win():
    scores = {"model": {"rmse": 2.0}, "mean": {"rmse": 4.0}, "gradient_boosting": {"rmse": 1.6}}
    said = [f"{each.value} {each.meaning}" for each in compare_with_baselines(scores, "rmse")]
    assert said == ["50 % less error than mean", "25 % more error than gradient boosting"]
    assert build_score_table("", scores, {"rmse": ScoreFormat("RMSE")}).bold == {(0, 3)}


def test_shuffling_costs_twice_the_variance_that_an_input_explains():
    a, b, unused = np.random.default_rng(1).normal(size=(3, 500))
    rows = RecordBatch({"a": a, "b": b, "unused": unused, "fixed": np.ones(500), "y": 3 * a + b})
    inputs = {name: (name,) for name in ("unused", "b", "fixed", "a")}
    (section,) = build_importance_section(
        rows, inputs, lambda r: (3 * r["a"] + r["b"] - r["y"]) ** 2, ""
    )
    (chart,) = section.parts
    assert chart.layout["yaxis"]["ticktext"] == ["a", "b", "unused"]
    assert chart.traces[0]["x"] == pytest.approx([18 * a.var(), 2 * b.var(), 0], rel=0.15)
