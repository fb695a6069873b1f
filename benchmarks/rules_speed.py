"""A million simulated events: the cube against mlxtend's FP-Growth, then training and scoring."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from mlxtend.frequent_patterns import fpgrowth

from benchmarks.harness import get_peak_memory_mb, measure_best_seconds, print_table
from overflight.aviation.acoustics.simulation import generate_training_rows
from overflight.estimators.fp_growth_cube import build_cube, find_frequent_itemsets
from overflight.formats.table import Table
from overflight.tasks.rules import TASK
from overflight.tasks.rules.features import (
    RULE_ATTRIBUTES,
    encode_bands,
    get_attribute_values,
    get_rule_value,
)
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_task

MIN_SUPPORT = 0.01


def time_call(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, and the seconds that it took on the clock and on the processor."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = TASK.training.build_batch(generate_training_rows(0, parser.parse_args().rows).columns)
    trained, *training = time_call(lambda: train_task(TASK, Table(rows)))
    memory_mb = get_peak_memory_mb()

    # Each miner gets the events ready in the form that it takes.
    table = pd.DataFrame(
        {
            n: [get_rule_value(n, value) for value in get_attribute_values(rows, n)]
            for n in RULE_ATTRIBUTES
        }
    )
    table["band"] = encode_bands(rows["epnl_db"])
    codes = [pd.factorize(table[name])[0] for name in table]
    items = [(a, code) for a, column in enumerate(codes) for code in range(column.max() + 1)]
    one_hot = pd.DataFrame(np.column_stack([codes[a] == code for a, code in items]))
    result, *cube = time_call(lambda: find_frequent_itemsets(build_cube(codes), MIN_SUPPORT))
    baseline, *peer = time_call(lambda: fpgrowth(one_hot, MIN_SUPPORT))
    expected = {(-1,) * len(codes): len(rows)}
    for support, columns in baseline.itertuples(index=False):
        item_codes = dict(items[column] for column in columns)
        expected[tuple(item_codes.get(a, -1) for a in range(len(codes)))] = round(
            support * len(rows)
        )
    if result != expected:
        raise SystemExit("the itemsets differ from mlxtend's")
    print_table(
        f"{len(rows):,} simulated events; {len(baseline)} itemsets with mlxtend's counts",
        ["step", "seconds", "CPU seconds"],
        [["cube", *cube], ["mlxtend", *peer], [f"training, in {memory_mb:.0f} MB", *training]],
    )

    model, requests = TASK.load_model(trained.parameters), TASK.request.build_batch(rows.columns)
    batches = [requests.take(slice(size)) for size in (1, 32, 100_000)]
    lines = [
        [len(b), 1000 * measure_best_seconds(lambda b=b: score_batch(model, b, []), 5)]
        for b in batches
    ]
    print_table("Scoring", ["rows", "ms"], lines)


if __name__ == "__main__":
    main()
