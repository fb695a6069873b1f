"""Congestion on the Swiss tracks: flow, agreement with the clustering, outages and look-ahead."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import build_parser, print_table, train_on_rows
from overflight.aviation.tracks.loader import load_tracks
from overflight.aviation.tracks.segments import read_segments
from overflight.formats.table import InputFile, Table
from overflight.schema.batch import RecordBatch
from overflight.tasks.congestion import TASK
from overflight.tasks.congestion.operations.indicators.measurement import (
    COVERED,
    INTERVAL_S,
    STATUSES,
    Traffic,
    measure_traffic,
)
from overflight.tasks.congestion.operations.look_ahead import forecast_indicators
from overflight.tasks.scoring import score_as_requests
from overflight.tasks.training import train_task


def load_swiss_tracks(data: Path) -> tuple[RecordBatch, RecordBatch]:
    """Return the cleaned positions and the segments."""
    positions = load_tracks([InputFile.from_path(data / "tracks/switzerland.csv.gz")]).positions
    return positions, read_segments(
        [InputFile.from_path(data / "tracks/switzerland_segments.csv")]
    ).rows


def build_training_rows(traffic: Traffic) -> RecordBatch:
    return TASK.training.build_batch(traffic.to_rows().columns)


def print_flow(data: Path, traffic: Traffic) -> None:
    expected = pl.read_csv(data / "tracks/switzerland_flow.csv")["flow"].to_numpy()
    actual = traffic.to_rows()["flow"]
    print_table(
        "Flow against the reference count",
        ["cells", "equal, %", "crossings", "reference crossings"],
        [
            [
                len(expected),
                100 * float(np.mean(actual == expected)),
                int(np.nansum(actual)),
                expected.sum(),
            ]
        ],
    )


def print_agreement(traffic: Traffic) -> None:
    result = train_task(TASK, Table(build_training_rows(traffic)))
    evaluation = result.validation.evaluation
    print_table(
        f"Imitation of the clustering, on the last {evaluation.row_count} rows",
        ["method", *evaluation.scores["model"]],
        [[name, *scores.values()] for name, scores in evaluation.scores.items()],
    )
    metadata = TASK.load_model(result.parameters).describe()
    print_table(
        "Levels",
        ["label", "share", *metadata["levels"][0]["centre"]],
        [
            [level["label"], level["share"], *level["centre"].values()]
            for level in metadata["levels"]
        ],
    )
    print(f"\nElbow: {metadata['elbow']}")


def print_outages(positions: RecordBatch, segments: RecordBatch, traffic: Traffic) -> None:
    """Remove positions, and count the statuses of the cells whose flow is then too low."""
    time, start = positions["time"], traffic.interval_starts[40]
    removals = {
        "nothing": np.zeros(len(positions), dtype=bool),
        "everything for 5 minutes": (time >= start + 300) & (time < start + 600),
        "everything for an hour": (time >= start) & (time < start + 3600),
        "west of 8 E for two hours": (
            (time >= start) & (time < start + 7200) & (positions["longitude"] < 8)
        ),
    }
    table_rows = []
    for name, is_removed in removals.items():
        cells = measure_traffic(positions.take(~is_removed), segments).cells
        unflagged = (cells["status"] == COVERED) & (cells["flow"] != traffic.cells["flow"])
        table_rows.append(
            [name, *((cells["status"] == s).sum() for s in STATUSES), unflagged.sum()]
        )
    print_table("Outages", ["cut out", *STATUSES, "covered, but flow too low"], table_rows)


def print_look_ahead(positions: RecordBatch, segments: RecordBatch, traffic: Traffic) -> None:
    """The look-ahead's constants were chosen on the first half of the day; the second is scored."""
    flows, half = traffic.cells["flow"], len(traffic.interval_starts) // 2
    test_intervals = range(half, len(traffic.interval_starts))
    rows = build_training_rows(traffic)
    model = train_on_rows(TASK, rows.take(rows["time"] < traffic.interval_starts[half]))
    expected = [
        forecast_indicators(positions.take(positions["time"] <= now), segments, now)
        for now in traffic.interval_starts[half:]
    ]
    forecasts = {
        "look-ahead": np.transpose([forecast["flow"] for forecast in expected]),
        "dead reckoning alone": np.transpose([forecast["inbound"] for forecast in expected]),
        "same as the last interval": flows[:, half - 1 : -1],
        "the segment's mean so far": np.transpose(
            [flows[:, :k].mean(axis=1) for k in test_intervals]
        ),
        "the segment's mean, in hindsight": flows[:, half:].mean(axis=1, keepdims=True),
    }
    errors = {name: forecast - flows[:, half:] for name, forecast in forecasts.items()}
    print_table(
        f"Flow in the next {INTERVAL_S // 60} minutes, {flows[:, half:].size} cells",
        ["forecast", "MAE", "RMSE", "bias"],
        [[name, np.abs(e).mean(), np.sqrt(np.mean(e**2)), e.mean()] for name, e in errors.items()],
    )

    def predict_levels(batch: RecordBatch) -> np.ndarray:
        return score_as_requests(model, TASK.request, batch).get_numeric_column("level")

    actual = predict_levels(rows).reshape(flows.shape)
    predictions = {
        "look-ahead": np.transpose([predict_levels(forecast) for forecast in expected]),
        "same as the last interval": actual[:, half - 1 : -1],
    }
    errors = {
        name: np.abs(prediction - actual[:, half:]) for name, prediction in predictions.items()
    }
    print_table(
        "Level in the next interval",
        ["forecast", "right, %", "MAE"],
        [[name, 100 * np.mean(e == 0), e.mean()] for name, e in errors.items()],
    )


def main() -> None:
    data = build_parser(__doc__).parse_args().data
    positions, segments = load_swiss_tracks(data)
    traffic = measure_traffic(positions, segments)
    print_flow(data, traffic)
    print_agreement(traffic)
    print_outages(positions, segments, traffic)
    print_look_ahead(positions, segments, traffic)


if __name__ == "__main__":
    main()
