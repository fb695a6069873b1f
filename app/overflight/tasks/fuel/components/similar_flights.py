"""The training flights that are most similar to a request."""

from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from overflight.schema.batch import Array, build_object_array
from overflight.tasks.fuel.features import Flights, format_optional_times
from overflight.tasks.fuel.parameters import EncoderParameters, FlightArchive
from overflight.tasks.fuel.schema import SIMILAR

RESULT_COUNT = 5
MAX_FLIGHTS = 50_000  # the latest
WINDOW_SIZE = 96  # flights compared, around a request's position in the sort order
FIELD_NAMES = [item.name for item in SIMILAR.items]  # the time, the airports, then numbers
# The differences in log distance, load and log flight time that count as a distance of 1.
MEASURE_SCALES = np.array([[0.05], [0.03], [0.08]])
# The squared distances of a different type, route and airline.
TYPE_PENALTY = 1e30
CODE_PENALTIES = np.array([TYPE_PENALTY, 2.0, 0.5], dtype=np.float32).reshape(3, 1, 1)
# Flights are sorted by type, then distance band, then load.
BAND_WIDTH = 0.02  # in log distance
BANDS_PER_TYPE = 1000


def build_archive(flights: Flights) -> FlightArchive:
    """Return the archive of the latest of `flights`, which are in time order."""
    flights = flights.take(slice(-MAX_FLIGHTS, None))
    flights = flights.take(np.argsort(_compute_sort_keys(flights), kind="stable"))
    rows = flights.rows.replace(distance_km=flights.routes.distance_km.round(1))
    airport_codes = np.column_stack([flights.origin_code, flights.destination_code])
    return FlightArchive(
        sort_keys=_compute_sort_keys(flights),
        measures=_compute_measures(flights),
        codes=_stack_codes(flights),
        times_s=rows["time"],
        airport_codes=airport_codes.astype(np.int32),
        values=np.column_stack([rows[name] for name in FIELD_NAMES[3:]]),
    )


class SimilarFlightFinder:
    def __init__(self, archive: FlightArchive, encoder: EncoderParameters) -> None:
        self._archive, self._encoder = archive, encoder
        size = min(WINDOW_SIZE, flight_count := len(archive.sort_keys))
        self._measures = sliding_window_view(archive.measures, size, axis=1)
        self._codes = sliding_window_view(archive.codes, size, axis=1)
        # Searching only these gives the start of a window that lies within the archive.
        self._centre_keys = archive.sort_keys[size // 2 :][: flight_count - size]

    def find_similar(self, flights: Flights) -> Array:
        """Return a list per flight of the training flights of its type, the nearest first."""
        if not len(self._archive.sort_keys):
            return build_object_array([] for _ in range(len(flights)))
        starts = self._centre_keys.searchsorted(_compute_sort_keys(flights))
        differences = self._measures[:, starts] - _compute_measures(flights)[..., None]
        is_different = self._codes[:, starts] != _stack_codes(flights)[..., None]
        # `fmax` ignores a flight time that either flight lacks.
        squares = (np.fmax(differences * differences, 0) + is_different * CODE_PENALTIES).sum(0)
        nearest = self._records.take(starts[:, None] + squares.argsort()[:, :RESULT_COUNT])
        same_type_counts = (squares < TYPE_PENALTY).sum(axis=1).tolist()
        pairs = zip(nearest.tolist(), same_type_counts, strict=True)
        return build_object_array([records[:count] for records, count in pairs])

    @cached_property
    def _records(self) -> Array:
        """The flights as JSON objects, shared between responses. Only single requests use them."""
        archive = self._archive
        cells = np.empty((len(archive.values), len(FIELD_NAMES)), dtype=object)
        cells[:, 0] = format_optional_times(archive.times_s, self._encoder.utc_offset_s)
        cells[:, 1:3] = build_object_array([*self._encoder.airports, None])[archive.airport_codes]
        np.copyto(cells[:, 3:], archive.values, where=~np.isnan(archive.values))
        return build_object_array(map(dict, map(zip, repeat(FIELD_NAMES), cells.tolist())))


def _compute_sort_keys(flights: Flights) -> Array:
    band, load = np.rint(flights.log_km / BAND_WIDTH), flights.physics.load
    return BANDS_PER_TYPE * flights.type_code + band + load / (1 + load)


def _compute_measures(flights: Flights) -> Array:
    measures = [flights.log_km, flights.physics.load, np.log(flights.rows["flight_time_min"])]
    return (np.array(measures) / MEASURE_SCALES).astype(np.float32)


def _stack_codes(flights: Flights) -> Array:
    return np.array([flights.type_code, flights.route_code, flights.airline_code], dtype=np.int32)
