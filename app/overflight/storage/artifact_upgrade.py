"""Converts the model data of artifact formats 1 and 2 to the current format.

Noise and fuel have no converter: `services.training` refits them from their stored rows.
"""

from typing import Any


def upgrade_model_data(task_name: str, data: dict[str, Any]) -> dict[str, Any]:
    """Return the `data` of a model of format 1 or 2 as the fields of the task's parameters."""
    converters = {
        "congestion": _upgrade_congestion,
        "forecast": _upgrade_forecast,
        "rules": _upgrade_rules,
    }
    return converters[task_name](data)


def _upgrade_congestion(data: dict[str, Any]) -> dict[str, Any]:
    """Return the `data` of a congestion model as the fields of `CongestionParameters`."""
    classifier = {"method": data["method"], "clusters": {"centres": data["centres"]}}
    if data["method"] == "ordered":
        classifier["variance"] = data["variance"]
    elif data["method"] == "stacking":
        classifier["stack"] = _upgrade_congestion_stack(data["stack"])
    columns = (data["capacities"][key] for key in ("segments", "capacities", "bases"))
    return {
        "capacities": [
            {"segment": segment, "capacity": capacity, "basis": basis}
            for segment, capacity, basis in zip(*columns, strict=True)
        ],
        "statistics": {
            "mean": data["mean"],
            "scale": data["scale"],
            "minimum": data["lowest"],
            "maximum": data["highest"],
        },
        "reference_clusters": {"centres": data["clustering"]},
        "classifier": classifier,
        "level_fractions": data["shares"],
        "elbow_errors": data["elbow"],
    }


def _upgrade_congestion_stack(stack: dict[str, Any]) -> dict[str, Any]:
    trees = stack["trees"]
    return {
        "trees": {
            "feature_indices": trees["used"],
            "bin_edges": trees["edges"],
            "leaf_masks": trees["table"],
            "leaf_values": trees["values"],
            "first_words": trees["first_words"],
            "baseline": trees["base"],
        },
        "weights": stack["weights"],
        "intercepts": stack["biases"],
    }


def _upgrade_forecast(data: dict[str, Any]) -> dict[str, Any]:
    grid = dict(data["grid"])
    grid["is_zone_confirmed"] = grid.pop("witnessed")
    *monitors, pooled = map(_upgrade_forecast_monitor, data["forecasters"])
    return {
        "grid": grid,
        "method": data["method"],
        "cluster_count": data["chosen"]["clusters"],
        "svr_settings": data["chosen"]["settings"],
        "monitors": dict(zip(data["monitors"], monitors, strict=True)),
        "pooled": pooled,
        "skipped_monitors": data["too_short"],
        "log_statistics": data["handled"],
    }


def _upgrade_forecast_monitor(data: dict[str, Any]) -> dict[str, Any]:
    svr = data["svr"] and {
        "centers": data["svr"]["centres"],
        "svrs": [
            {name: svr[name] for name in ("penalty", "gamma", "weights")}
            | {"support_vectors": svr["vectors"], "intercept": svr["bias"]}
            for svr in data["svr"]["machines"]
        ],
    }
    forecaster = {name: data[name] for name in ("profile_db", "moments", "mean_db")} | {
        "spike_threshold_db": data["wild_db"],
        "shift_threshold_db": data["wander_db"],
        "hourly_volatility_db": data["jump_db"],
        "volatility_prior_db": data["jump_prior_db"],
        "residual_scale_db": data["spread_db"],
        "level_scale_db": data["range_db"],
        "has_lag_features_only": data["as_published"],
        "svr": svr,
    }
    return {
        "forecaster": forecaster,
        "svr_weight": data["svr_share"],
        "level_range_db": data["extremes_db"],
        "half_widths_db": data["half_widths_db"],
        "max_calibrated_lead": data["tested_leads"],
    }


def _upgrade_rules(data: dict[str, Any]) -> dict[str, Any]:
    return {
        "default_metric": data["metric"],
        "utc_offset_s": data["utc_offset_s"],
        "thresholds": data["thresholds"],
        "metrics": {name: _upgrade_rules_metric(level) for name, level in data["levels"].items()},
    }


def _upgrade_rules_metric(data: dict[str, Any]) -> dict[str, Any]:
    return {name: data[name] for name in ("rules", "states", "type_shifts_db")} | {
        "seen_values": data["seen"],
        "network": {
            "nodes": data["causes"],
            "children": list(data["clues"].values()),
            "count_shape": data["counts"]["shape"],
            "count_indices": data["counts"]["cells"],
            "count_values": data["counts"]["events"],
        },
    }
