"""Gate crossings counted with `traffic`, for `benchmarks.flow`. It needs pandas below 3.

python flow_peer.py TRACKS.csv SEGMENTS.csv
"""

import json
import sys
import time

import pandas as pd
import shapely
from pyproj import Geod
from traffic.core import Traffic

HALF_WIDTH_M, TOLERANCE_DEG = 10_000, 20


def iterate_gates(segments):
    earth = Geod(ellps="WGS84")
    for segment in segments.itertuples():
        bearing, _, length = earth.inv(
            segment.from_lon, segment.from_lat, segment.to_lon, segment.to_lat
        )
        lon, lat, back = earth.fwd(segment.from_lon, segment.from_lat, bearing, length / 2)
        ends = [earth.fwd(lon, lat, back + turn, HALF_WIDTH_M)[:2] for turn in (90, -90)]
        yield shapely.LineString(ends), back


def iterate_crossings(traffic, segments):
    lines = list(iterate_gates(segments))
    for flight in traffic:
        for gate, course in lines:
            if flight.shape is None or not flight.intersects(gate):
                continue
            intersection = shapely.LineString(list(flight.xy_time)).intersection(gate)
            for seconds in shapely.get_coordinates(intersection, include_z=True)[:, 2]:
                timestamp = pd.Timestamp(seconds, unit="s", tz="UTC")
                before = flight.before(timestamp, strict=False)
                if before and abs((before.at().track - course + 90) % 180 - 90) <= TOLERANCE_DEG:
                    yield timestamp.floor("15min")


def main():
    frame = pd.read_csv(sys.argv[1], dtype={"icao24": str}, parse_dates=["time"])
    names = {"time": "timestamp", "track_deg": "track", "altitude_m": "altitude"}
    traffic, segments = Traffic(frame.rename(columns=names)), pd.read_csv(sys.argv[2])
    start = time.perf_counter()
    count = len(list(iterate_crossings(traffic, segments)))
    print(json.dumps([count, time.perf_counter() - start]))


if __name__ == "__main__":
    main()
