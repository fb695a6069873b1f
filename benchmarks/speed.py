"""Every speed benchmark that has a target, one after the other, each with its peers."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import build_parser


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--mlserver", type=Path, required=True, help="MLServer's own program")
    parser.add_argument("--traffic", type=Path, required=True, help="a Python that has `traffic`")
    arguments = parser.parse_args()
    data = ["--data", arguments.data]
    for name, options in {
        "serving": [*data, "--mlserver", arguments.mlserver],
        "training": data,
        "rvm": [],
        "congestion_speed": ["--only", "clustering"],
        "flow": [*data, "--peer", arguments.traffic],
    }.items():
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=True)


if __name__ == "__main__":
    main()
