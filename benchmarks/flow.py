"""Flow from the Swiss tracks, already in memory, beside the same count with `traffic`."""

import json
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.congestion import load_swiss_tracks
from benchmarks.harness import build_parser, measure_best_seconds, print_table
from overflight.tasks.congestion.operations.indicators.measurement import measure_traffic


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="a Python that has `traffic`")
    options = parser.parse_args()
    positions, segments = load_swiss_tracks(options.data)
    seconds = measure_best_seconds(lambda: measure_traffic(positions, segments), 5)
    count = int(np.nansum(measure_traffic(positions, segments).to_rows()["flow"]))
    files = [options.data / f"tracks/switzerland{end}" for end in (".csv.gz", "_segments.csv")]
    command = [options.peer, Path(__file__).with_name("flow_peer.py"), *files]
    peer_count, peer_seconds = json.loads(subprocess.check_output(command).splitlines()[-1])
    print_table(
        "Flow on 12 segments",
        ["program", "crossings", "seconds", "times ours"],
        [
            ["Overflight, with every other indicator", count, seconds, 1],
            ["traffic", peer_count, peer_seconds, peer_seconds / seconds],
        ],
    )


if __name__ == "__main__":
    main()
