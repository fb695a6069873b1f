"""Maps a function over items: in this process or, within `connect_cluster`, on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from overflight.errors import UnavailableError

T = TypeVar("T")
R = TypeVar("R")

_TASKS_PER_THREAD = 2  # submitted ahead of the results
_client: ContextVar[Any] = ContextVar("client", default=None)


@contextmanager
def connect_cluster(address: str) -> Iterator[Any]:
    """Send `map_parallel` to the scheduler at `address` within the block. Yield Dask's client."""
    import dask
    from distributed import Client

    with (
        # Shared data is deliberately sent through the scheduler: see `_map_on_cluster`.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}),
        Client(address, set_as_default=False) as client,  # type: ignore[no-untyped-call]
    ):
        token = _client.set(client)
        try:
            yield client
        finally:
            _client.reset(token)


def map_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Return a lazy, ordered `map`. `function` must be pure: it may not change a random state."""
    client = _client.get()
    return map(function, items) if client is None else _map_on_cluster(client, function, items)


def _map_on_cluster(client: Any, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Shared data is bound into `function`, which is sent to each worker once."""
    from distributed import KilledWorker

    try:
        client.wait_for_workers(1)
        # The scheduler can compute a task again, whereas scattered data is lost with its worker.
        shared = client.submit(partial(_return_function, function), pure=False)
        max_pending, pending = _TASKS_PER_THREAD * sum(client.nthreads().values()), deque[Any]()
        for item in items:
            pending.append(client.submit(partial(_apply_function, item), shared, pure=False))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KilledWorker as error:
        raise UnavailableError(
            "cluster_workers_died",
            "{count} Dask workers died on one task, perhaps for lack of memory: see their logs",
            count=error.allowed_failures + 1,
        ) from None
    except Exception as error:
        if isinstance(error, CancelledError) or client.status != "running":
            raise UnavailableError(
                "cluster_disconnected", "the connection to the Dask scheduler was lost"
            ) from None
        raise


def _return_function(function: Callable[[T], R]) -> Callable[[T], R]:
    return function


def _apply_function(item: T, function: Callable[[T], R]) -> R:
    return function(item)
