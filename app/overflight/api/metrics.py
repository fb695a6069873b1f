"""Prometheus metrics, summed over all the workers."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import prometheus_client.values
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from overflight.formats.output_files import replace_atomically
from overflight.services.monitoring import ModelHealth

_HEALTH_GAUGES = {
    "outcomes": "How many of the latest outcomes the next four gauges are computed from.",
    "error": "Mean absolute error, in dB or, for fuel, per cent.",
    "bias": "Mean of predicted minus measured.",
    "coverage": "The fraction of outcomes inside the 90 % interval.",
    "learnable": "The fraction of the squared error that the requests' categorical fields explain.",
    "input_shift": "The largest distance of an input's distribution from the training rows'.",
    "input_unseen": "The largest fraction of an input's values that training never saw.",
    "retrain": "1 if the model should be retrained.",
}
_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_FILE_BYTES = {"histogram": 1 << 20, "counter": 1 << 16}  # for about 400 label sets each


def allocate_metric_files() -> None:
    """Allocate the files that prometheus_client maps into this worker's memory.

    It would create them sparse, and on a full disk the next new page kills the worker with SIGBUS.
    """
    if not (directory := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
        return
    try:
        for metric_type, byte_count in _FILE_BYTES.items():
            if not (path := Path(directory, f"{metric_type}_{os.getpid()}.db")).exists():
                with replace_atomically(path) as temporary_path:
                    temporary_path.write_bytes(bytes(byte_count))
    except OSError as error:
        logging.getLogger("overflight").warning("/metrics omits this worker: %s", error)
        prometheus_client.values.ValueClass = prometheus_client.values.MutexValue


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        seconds = Histogram(
            "overflight_request_seconds",
            "Time to respond to a request.",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        rows = Counter(
            "overflight_rows",
            "Rows recorded in the history.",
            ["task", "version"],
            registry=self._registry,
        )
        self._get_histogram, self._get_counter = cache(seconds.labels), cache(rows.labels)

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        self._get_histogram(route, status).observe(seconds)

    def count_rows(self, task: str, version: str | None, row_count: int) -> None:
        self._get_counter(task, version or "").inc(row_count)

    def render_exposition(self, healths: Sequence[ModelHealth]) -> bytes:
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(registry) + generate_latest(_build_health_gauges(healths))


def _build_health_gauges(healths: Sequence[ModelHealth]) -> CollectorRegistry:
    """These come from the database, so every worker and replica reports the same values."""
    families = {
        name: GaugeMetricFamily(f"overflight_{name}", description, labels=["task", "version"])
        for name, description in _HEALTH_GAUGES.items()
    }
    for health in healths:
        values = health.accuracy.model_dump() | {
            "retrain": health.retrain,
            "learnable": health.learnable,
            "input_shift": max((drift.shift for drift in health.inputs.values()), default=None),
            "input_unseen": max((drift.unseen for drift in health.inputs.values()), default=None),
        }
        for name, family in families.items():
            if (value := values[name]) is not None:
                family.add_metric([health.task, health.version], value)
    registry = CollectorRegistry()
    registry.register(_StaticCollector(families.values()))
    return registry


@dataclass(eq=False)
class _StaticCollector(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families
