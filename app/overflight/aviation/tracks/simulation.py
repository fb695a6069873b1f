"""Simulated traffic over a fictitious route network, for samples, examples and demonstrations."""

from itertools import pairwise

import numpy as np

from overflight.aviation.geodesy import LocalProjection
from overflight.aviation.tracks.continuity import expand_ranges
from overflight.aviation.tracks.fields import POSITIONS, SEGMENTS
from overflight.schema.batch import Array, RecordBatch, build_object_array
from overflight.schema.timestamps import UTC_OFFSET
from overflight.schema.units import FOOT_M

MIDNIGHT = 1_748_822_400.0  # 2 June 2025, UTC

_PROJECTION = LocalProjection(50.0, 10.0)
_WAYPOINTS_KM = {  # east and north
    "ALDER": (-150, 20),
    "BIRCH": (-60, 0),
    "CEDAR": (20, 10),
    "HAZEL": (130, -10),
    "LARCH": (-20, 110),
    "MAPLE": (40, -100),
    "OLIVE": (-120, -90),
    "ROWAN": (110, 90),
}
_CAPACITIES = {
    "ALDER-BIRCH": 8,
    "BIRCH-CEDAR": 11,
    "CEDAR-HAZEL": 7,
    "LARCH-CEDAR": 7,
    "CEDAR-MAPLE": 7,
    "OLIVE-BIRCH": 5,
    "CEDAR-ROWAN": 5,
    "OLIVE-MAPLE": 4,
    "LARCH-ROWAN": 4,
}
_FLIGHTS_PER_HOUR = {  # at the busiest time of day, both directions together
    ("ALDER", "BIRCH", "CEDAR", "HAZEL"): 20,
    ("LARCH", "CEDAR", "MAPLE"): 18,
    ("OLIVE", "BIRCH", "CEDAR", "ROWAN"): 12,
    ("OLIVE", "MAPLE"): 7,
    ("LARCH", "ROWAN"): 5,
}
_PEAKS = {8: 0.8, 13: 0.4, 18: 0.7}  # the hour of each peak, and the fraction of that rate it adds
_PEAK_WIDTH_H = 2
_NIGHT_FRACTION = 0.18
_APPROACH_M = 120_000  # aircraft are in range this far before a route's first waypoint
_MAX_FLIGHT_S = 3600


def generate_segments() -> RecordBatch:
    """Return the network's nine segments, with declared capacities."""
    ends = np.array([[_WAYPOINTS_KM[n] for n in name.split("-")] for name in _CAPACITIES]) * 1000.0
    latitude, longitude = np.round(_PROJECTION.unproject(ends[..., 0], ends[..., 1]), 4)
    return SEGMENTS.build_batch(
        {
            "segment": build_object_array(_CAPACITIES),
            "from_lat": latitude[:, 0],
            "from_lon": longitude[:, 0],
            "to_lat": latitude[:, 1],
            "to_lon": longitude[:, 1],
            "capacity": np.array(list(_CAPACITIES.values()), dtype=float),
        }
    )


def generate_tracks(
    seed: int = 0, hours: float = 4, step_s: float = 30, start: float = MIDNIGHT + 6 * 3600
) -> RecordBatch:
    """Return positions like those of `clean_tracks`: sorted by `flight` and time."""
    rng = np.random.default_rng(seed)
    end = start + hours * 3600
    parts: list[RecordBatch] = []
    flight_count = 0
    for route, rate in _FLIGHTS_PER_HOUR.items():
        for waypoints in (route, route[::-1]):
            entries = _generate_entry_times(rate / 2, start - _MAX_FLIGHT_S, end, rng)
            route_positions = _generate_flights(waypoints, entries, step_s, rng)
            parts.append(route_positions.replace(flight=route_positions["flight"] + flight_count))
            flight_count += len(entries)
    rows = RecordBatch.concat(parts)
    rows = rows.take((rows["time"] >= start) & (rows["time"] < end))
    addresses = build_object_array(f"f{number:05x}" for number in range(flight_count))
    callsigns = build_object_array(f"SIM{number + 1}" for number in range(flight_count))
    rows = rows.replace(icao24=addresses[rows["flight"]], callsign=callsigns[rows["flight"]])
    rows = rows.replace(**{UTC_OFFSET: np.zeros(len(rows))})
    return POSITIONS.build_batch(rows.columns).replace(flight=rows["flight"])


def _generate_entry_times(rate: float, start: float, end: float, rng: np.random.Generator) -> Array:
    """Return Poisson arrival times with daytime peaks of at most `rate` per hour."""
    times = rng.uniform(start, end, rng.poisson(rate * (end - start) / 3600))
    from_peak_h = (times / 3600 % 24)[:, None] - list(_PEAKS)
    peak_fraction = np.exp(-((from_peak_h / _PEAK_WIDTH_H) ** 2) / 2) @ list(_PEAKS.values())
    return np.sort(times[rng.random(len(times)) < _NIGHT_FRACTION + peak_fraction])


def _generate_flights(
    waypoints: tuple[str, ...], entries: Array, step_s: float, rng: np.random.Generator
) -> RecordBatch:
    """Return a flight for each of the times `entries`. A point is east + i north, in metres."""
    points = np.array([complex(*_WAYPOINTS_KM[name]) for name in waypoints]) * 1000
    headings = np.array([(b - a) / abs(b - a) for a, b in pairwise(points)])
    points[0] -= _APPROACH_M * headings[0]
    points[-1] += _APPROACH_M / 4 * headings[-1]
    waypoint_distances_m = np.append(0, np.cumsum(np.abs(np.diff(points))))

    speed_mps = rng.normal(230, 12, len(entries))
    eastbound = points[-1].real > points[0].real  # odd flight levels, by the semicircular rule
    flight_level = 300 + 20 * rng.integers(0, 5, len(entries)) + 10 * eastbound
    offset_m = rng.normal(0, 1500, len(entries)) + 1j * rng.normal(0, 1500, len(entries))
    counts = (waypoint_distances_m[-1] / speed_mps // step_s).astype(int)
    step, flight = expand_ranges(np.zeros(len(entries), dtype=int), counts)
    flown_m = step * step_s * speed_mps[flight]
    point = np.interp(flown_m, waypoint_distances_m, points) + offset_m[flight]
    heading = headings[np.searchsorted(waypoint_distances_m, flown_m, side="right") - 1]
    latitude, longitude = _PROJECTION.unproject(point.real, point.imag)
    return RecordBatch(
        {
            "flight": flight,
            "time": entries.round()[flight] + step * step_s,
            "latitude": latitude.round(5),
            "longitude": longitude.round(5),
            "altitude_m": (flight_level * 100 * FOOT_M).round()[flight],
            "track_deg": (90 - np.angle(heading, deg=True)).round(1) % 360,
            "speed_mps": speed_mps.round(1)[flight],
        }
    )
