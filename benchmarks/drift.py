"""Replays the flights of 2019 against a fuel model of 2017 over HTTP, and retrains it.

Flights are replayed in order, a day at a time: a batch is predicted, and its outcomes are posted.
The flight time is never sent. The models are compared on flights later than their training rows.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import polars as pl

from benchmarks.harness import build_parser, print_table
from tests.support.server import Server

REPLAYED_FRACTION = 0.6  # of 2019; the rest is for comparing the models
TRAINED_FRACTION = 0.7  # of 2017, in the run that should raise no signal


class Installation:
    """A models directory and a history."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.directory, self.url = directory, f"sqlite:///{directory}/history.db"

    def run_command(self, *args: str) -> str:
        settings = {"OVERFLIGHT_MODELS_DIR": "../models", "OVERFLIGHT_DATABASE_URL": self.url}
        command, environment = [sys.executable, "-m", "overflight", *args], os.environ | settings
        return subprocess.check_output(command, cwd=self.directory, env=environment, text=True)

    def train_model(self, flights: pl.DataFrame) -> None:
        flights.write_csv(self.directory / "flights.csv")
        self.run_command("train", "fuel", "flights.csv", "--activate")

    def create_server(self) -> Server:
        return Server(self.directory.parent / "models", self.url)


def predict_batch(client: httpx.Client, flights: pl.DataFrame) -> dict:
    rows = flights.drop("fuel_kg").to_dicts()
    return client.post("/v1/fuel/batch", json={"rows": rows}).raise_for_status().json()


def replay_flights(client: httpx.Client, flights: pl.DataFrame) -> list[dict]:
    """Return the model's health after each day."""
    daily_health = []
    for _, day in flights.group_by(pl.col("time").str.head(10), maintain_order=True):
        path, measured = (
            f"/v1/history/{predict_batch(client, day)['id']}",
            day.select("fuel_kg").to_dicts(),
        )
        client.post(f"{path}/outcome", json={"rows": measured}).raise_for_status()
        daily_health.append(client.get("/v1/models/fuel/monitoring").raise_for_status().json())
    return daily_health


def summarize_signal(name: str, daily_health: list[dict]) -> list[object]:
    signal_days = [day for day, health in enumerate(daily_health, 1) if health["retrain"]]
    last = daily_health[-1]["accuracy"]
    max_learnable = max(health["learnable"] or 0 for health in daily_health)
    if signal_days:
        reasons = daily_health[signal_days[0] - 1]["reasons"]
        print(f"{name}, day {signal_days[0]}: {'; '.join(reasons)}")
    metrics = (last[metric] for metric in ("error", "bias", "coverage", "lean"))
    first = signal_days[0] if signal_days else "never"
    return [name, len(daily_health), len(signal_days), first, *metrics, max_learnable]


def compute_mape(client: httpx.Client, flights: pl.DataFrame) -> float:
    predicted = pl.Series([row["fuel_kg"] for row in predict_batch(client, flights)["rows"]])
    return 100 * (predicted / flights["fuel_kg"] - 1).abs().mean()


def split_flights(flights: pl.DataFrame, fraction: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split after about `fraction` of the flights, at the start of a day."""
    is_earlier = pl.col("time") < flights["time"][int(fraction * len(flights))][:10]
    return flights.filter(is_earlier), flights.filter(~is_earlier)


def main() -> None:
    data = build_parser(__doc__).parse_args().data
    flights = pl.read_csv(data / "fuel/brazil.csv").drop("flight_time_min").sort("time")
    flights_2017, flights_2019 = (
        flights.filter(pl.col("time").str.starts_with(year)) for year in ("2017", "2019")
    )
    (early_2017, late_2017), (replayed, test_flights) = (
        split_flights(flights_2017, TRAINED_FRACTION),
        split_flights(flights_2019, REPLAYED_FRACTION),
    )
    signals, errors = [], {}
    with TemporaryDirectory() as directory:
        steady, drifting = (
            Installation(Path(directory, "steady")),
            Installation(Path(directory, "drifting")),
        )
        steady.train_model(early_2017)
        with steady.create_server() as server, server.client() as client:
            signals.append(
                summarize_signal(
                    "early 2017 model, rest of 2017", replay_flights(client, late_2017)
                )
            )
        drifting.train_model(flights_2017)
        with drifting.create_server() as server, server.client() as client:
            signals.append(summarize_signal("2017 model, 2019", replay_flights(client, replayed)))
            errors["trained on 2017"] = compute_mape(client, test_flights)
            print(drifting.run_command("retrain", "fuel").splitlines()[-1])
            errors["after `overflight retrain`"] = compute_mape(client, test_flights)
            signals.append(
                summarize_signal(
                    "retrained model, rest of 2019", replay_flights(client, test_flights)
                )
            )
            drifting.train_model(replayed)
            errors["trained afresh on the replayed 2019 flights"] = compute_mape(
                client, test_flights
            )
    headers = ["replay", "days", "days with the signal", "first", "error %", "bias %", "coverage"]
    print_table(
        "The signal, and the health on the last day",
        [*headers, "lean", "max learnable"],
        signals,
    )
    print_table(
        f"On the last {len(test_flights):,} flights of 2019", ["model", "MAPE %"], errors.items()
    )
    stale, retrained, fresh = errors.values()
    print(
        f"\nRetraining recovered {(stale - retrained) / (stale - fresh):.0%} of the lost accuracy."
    )


if __name__ == "__main__":
    main()
