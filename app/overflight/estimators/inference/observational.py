"""The fitted parameters of an observational ensemble, and their scoring."""

from dataclasses import dataclass

from overflight.estimators.arrays import Array
from overflight.estimators.inference.bounded_network import NetworkParameters
from overflight.estimators.inference.space_fitting import SurfaceParameters


@dataclass(frozen=True)
class ObservationalParameters:
    """The mean surface and the mean network. A family with no members is None."""

    surfaces: SurfaceParameters | None
    networks: NetworkParameters | None
    surface_fraction: float  # of the members

    def predict(self, X: Array) -> Array:
        """Return the mean prediction of all members, (rows,), for finite X (rows, features)."""
        families = (
            (self.surfaces, self.surface_fraction),
            (self.networks, 1 - self.surface_fraction),
        )
        first, *others = (weight * family.predict(X) for family, weight in families if family)
        return sum(others, first)
