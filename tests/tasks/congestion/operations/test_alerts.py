import numpy as np
import pytest

from overflight.formats.json_codec import validate_options
from overflight.schema.batch import RecordBatch, build_object_array
from overflight.tasks.congestion.operations import alerts
from overflight.tasks.congestion.operations.indicators.measurement import Traffic


def build_traffic(flows, capacity=10.0):
    """Return the traffic of one segment. In `flows`, '?' is unknown, and '4+' is at least 4."""
    tokens = flows.split()
    flow = np.array([[np.nan if token == "?" else float(token.rstrip("+")) for token in tokens]])
    status = [{"?": "unknown", "+": "partial"}.get(token[-1], "covered") for token in tokens]
    cells = {
        "flow": flow,
        "saturation": flow / capacity,
        "status": build_object_array(status)[None],
    }
    cells["capacity"] = np.full(flow.shape, capacity)
    segments = RecordBatch({"segment": build_object_array(["A"]), "capacity": np.array([capacity])})
    return Traffic(segments, 900.0 * np.arange(len(tokens)), cells, [], 0)


def format_alerts(traffic, **options):
    rows = alerts.add_alerts(traffic, validate_options(options, alerts.OPTIONS))
    symbols = {"peak": "P", "sustained": "S", "none": ".", None: "?"}
    return "".join(symbols[cell] for cell in rows["alert"])


@pytest.mark.parametrize(
    ("flows", "expected"),
    [
        pytest.param("5 10 5 11 5 5 5", "...PP..", id="a peak is above capacity"),
        pytest.param("11 9 11 9 9 11 5 11 5 5", "PPPPPPPPP.", id="no flicker"),
        pytest.param("8 8 5 8 8 8 7 8 7 7", ".....SSSS.", id="sustained takes three in a row"),
        pytest.param("11 ? ? 5 5", "PPPP.", id="an outage clears nothing"),
        pytest.param("11 2+ 2+ 12+", "PPPP", id="nor does a partial count"),
        pytest.param("5 12+", ".P", id="a partial count can raise"),
        pytest.param("11 ? ? ? ? ? 5", "PPPPP?.", id="an unconfirmed alert expires"),
        pytest.param("8 8 ? 8", "..?.", id="unknown is not high"),
    ],
)
def test_alerts_are_raised_immediately_and_cleared_with_hysteresis(flows, expected):
    assert format_alerts(build_traffic(flows)) == expected


def test_a_load_of_exactly_nine_tenths_of_the_threshold_clears_nothing():
    assert format_alerts(build_traffic("20 20 20 18 18 17 17", capacity=25.0)) == "..SSSS."


def test_thresholds_can_be_set():
    assert (
        format_alerts(build_traffic("6 6 11 13"), peak=1.2, sustained=0.6, sustained_intervals=2)
        == ".SSP"
    )


def test_alert_is_empty_without_a_declared_capacity():
    assert format_alerts(build_traffic("50 50 50", capacity=np.nan)) == "???"


def test_an_alert_runs_from_raising_to_clearing_and_has_no_end_while_active():
    traffic = build_traffic("5 11 13 5 5 5 12")
    rows = alerts.list_alerts(traffic, validate_options({}, alerts.OPTIONS))
    np.testing.assert_array_equal(
        [rows["start"], rows["end"], rows["highest_flow"]], [[900, 5400], [3600, np.nan], [13, 12]]
    )
