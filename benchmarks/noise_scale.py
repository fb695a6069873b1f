"""The noise model's time and memory, on simulated events."""

import argparse
import time

from benchmarks.harness import get_peak_memory_mb, measure_best_seconds, print_table, train_on_rows
from overflight.aviation.acoustics.simulation import generate_training_rows
from overflight.tasks.noise import TASK
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_default_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="how many events to train on")
    rows = generate_training_rows(0, parser.parse_args().rows)
    start = time.process_time()
    trained = train_on_rows(TASK, rows)
    seconds = time.process_time() - start
    print(
        f"Trained on {len(rows)} events in {seconds:.0f} s of CPU and {get_peak_memory_mb():.0f} MB"
    )

    requests = TASK.request.build_batch(generate_training_rows(1, 100_000).columns)
    table = []
    for name, model in {
        "default": TASK.load_model(train_default_model(TASK).parameters),
        "trained": trained,
    }.items():
        for count in (1, 16, len(requests)):
            batch = requests.take(slice(count))
            best = measure_best_seconds(
                lambda m=model, s=batch: score_batch(m, s, []), 3 + 3000 // (count + 15)
            )
            table.append((name, count, round(best * 1e6), best * 1e6 / count))
    print_table("Scoring", ("model", "rows", "µs a call", "µs a row"), table)


if __name__ == "__main__":
    main()
