"""A loaded fuel model: from requests to predictions."""

from functools import partial
from typing import Any

import numpy as np

from overflight.schema.batch import Array, RecordBatch
from overflight.schema.validation import RowError
from overflight.tasks.base import Prediction
from overflight.tasks.fuel.components.similar_flights import SimilarFlightFinder
from overflight.tasks.fuel.features import Estimate, FlightEncoder, Flights
from overflight.tasks.fuel.methods import METHODS
from overflight.tasks.fuel.parameters import EnsembleParameters, FuelParameters, Submodel
from overflight.tasks.fuel.schema import CO2_PER_KG
from overflight.tasks.fuel.uncertainty import RequestChecker, compute_half_width
from overflight.tasks.scoring import predict_in_chunks

CHUNK_ROWS = 1024


class FuelModel:
    def __init__(self, parameters: FuelParameters) -> None:
        self.parameters = parameters
        self.encoder = FlightEncoder(parameters.encoder)
        self.is_trained = parameters.untimed is not None
        self._checker = RequestChecker(parameters.encoder, parameters.coverage)
        self._finder = SimilarFlightFinder(parameters.archive, parameters.encoder)

    def validate_requests(self, rows: RecordBatch) -> list[RowError]:
        return self.encoder.validate_rows(rows)

    def predict(self, rows: RecordBatch) -> Prediction:
        return predict_in_chunks(self._predict_chunk, rows, CHUNK_ROWS)

    def describe(self) -> dict[str, Any]:
        parameters, names = self.parameters, self.parameters.encoder
        facts = {"method": parameters.method, "aircraft_types": sorted(names.types)}
        if not (submodel := parameters.get_submodel(is_timed=True)):
            return facts
        regressor, hyperparameters = submodel.regressor, submodel.regressor.hyperparameters
        if isinstance(regressor, EnsembleParameters):
            rvm = regressor.local_rvm.rvm if regressor.local_rvm else None
        else:
            rvm = regressor.rvm
        counts = zip(names.types, parameters.coverage.flight_counts.tolist(), strict=True)
        weights = hyperparameters.member_weights or {}
        details = {
            "unknown_airports": self.encoder.airports.unknown_codes or None,
            "flights_by_type": {name: count for name, count in counts if count},
            "routes": len(names.route_keys),
            "airlines": len(names.airlines),
            "tails": len(names.tails),
            "relevance_vectors": len(rvm.vectors) if rvm else 0,
            "widths": hyperparameters.kernel_widths or {},
            "neighbour_share": hyperparameters.neighbour_fraction,
            "neighbours": hyperparameters.neighbour_count,
            "member_weights": {name: round(weights[name], 3) for name in weights} or None,
        }
        return facts | {key: value for key, value in details.items() if value is not None}

    def _predict_chunk(self, rows: RecordBatch) -> Prediction:
        flights = self.encoder.encode_flights(rows)
        warnings, extra_variance = self._checker.check_requests(flights)
        is_timed = rows.is_present("flight_time_min")
        timed_count = np.count_nonzero(is_timed)
        untimed, timed = self.parameters.untimed, self.parameters.timed
        if not (timed and timed_count):  # with no timed submodel, the physics still uses the time
            log_kg = self._predict_log_kg(untimed, flights, extra_variance)
        elif timed_count == len(rows):
            log_kg = self._predict_log_kg(timed, flights, extra_variance)
        else:
            log_kg = np.empty((4, len(rows)))
            for submodel, mask in ((timed, is_timed), (untimed, ~is_timed)):
                subset = flights.take(mask)
                log_kg[:, mask] = self._predict_log_kg(submodel, subset, extra_variance[mask])
        fuel_kg, lower_kg, upper_kg, global_rvm_kg = np.exp(log_kg)
        columns = {
            "fuel_kg": fuel_kg,
            "lower_kg": lower_kg,
            "upper_kg": upper_kg,
            "co2_kg": CO2_PER_KG * fuel_kg,
            "global_rvm_kg": global_rvm_kg,
        }
        return Prediction(columns, warnings, partial(self._build_private_columns, flights))

    def _predict_log_kg(
        self, submodel: Submodel | None, flights: Flights, extra_variance: Array
    ) -> Array:
        """Return (4, flights): the fuel, its lower and upper bounds, and the global RVM's fuel."""
        if submodel:
            estimate = METHODS[self.parameters.method].predict(submodel.regressor, flights)
        else:
            log_physics = np.log(flights.physics.fuel_kg)
            estimate = Estimate(log_physics, log_physics, np.zeros(len(flights)))
        error_scale = submodel.error_scale if submodel else None
        half_width = compute_half_width(error_scale, flights, estimate.variance, extra_variance)
        lower, upper = estimate.log_fuel - half_width, estimate.log_fuel + half_width
        return np.array([estimate.log_fuel, lower, upper, estimate.global_log_fuel])

    def _build_private_columns(self, flights: Flights) -> dict[str, Array]:
        return {"similar": self._finder.find_similar(flights)}
