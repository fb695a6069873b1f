"""Estimators with scikit-learn's interface: algorithms on arrays, with no aviation and no files.

They are imported on first use, so that scoring with `inference` does not import scikit-learn.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "BeliefNetworkClassifier": "belief_network.fitting",
    "BoostedTreesRegressor": "boosted_trees",
    "BoundedNetworkRegressor": "bounded_network",
    "ClusteredSVR": "cluster_svr",
    "EfadeSearchCV": "efade",
    "FPGrowthCube": "fp_growth_cube",
    "FuzzyCMeans": "fuzzy_cmeans",
    "JustInTimeRegressor": "jitl",
    "LocalRvmRegressor": "jitl",
    "ObservationalEnsembleRegressor": "observational",
    "RandomEffectsRegressor": "random_effects",
    "RelevanceVectorRegressor": "rvm",
    "SpaceFittingRegressor": "space_fitting",
    "StackedBaggingClassifier": "stacking",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
