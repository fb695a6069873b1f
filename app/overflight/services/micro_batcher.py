"""A coalescing queue: the items that arrive while one batch is processed form the next batch."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

from overflight.errors import UnavailableError

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")


class MicroBatcher(Generic[Key, Item, Result]):
    """Calls `process_batch(key, items)`, which returns a result or an exception for each item.

    Each key has its own queue, with one batch in progress at a time. No timer delays a batch.
    `get_batch_size` returns how many of the queued items to take. Use it from one event loop.
    """

    def __init__(
        self,
        process_batch: Callable[[Key, list[Item]], Awaitable[Sequence[Result | Exception]]],
        get_batch_size: Callable[[list[Item]], int] = len,
        max_queue_length: float = math.inf,
    ) -> None:
        self._process_batch = process_batch
        self._get_batch_size = get_batch_size
        self._max_queue_length = max_queue_length
        self._queues: dict[Key, tuple[list[Item], list[asyncio.Future[Result]]]] = {}
        self._tasks: dict[Key, asyncio.Task[None]] = {}  # the loop holds only weak references

    def submit(self, key: Key, item: Item) -> asyncio.Future[Result]:
        """Return the future result of `item`. Raise UnavailableError if its queue is full."""
        if key not in self._queues:
            self._queues[key] = [], []
            self._tasks[key] = asyncio.create_task(self._drain_queue(key))
        items, futures = self._queues[key]
        if len(items) >= self._max_queue_length:
            raise UnavailableError("request_queue_full", "too many requests are waiting")
        items.append(item)
        futures.append(future := asyncio.get_running_loop().create_future())
        return future

    async def _drain_queue(self, key: Key) -> None:
        items, futures = self._queues[key]
        while items:
            size = self._get_batch_size(items)
            batch, batch_futures = items[:size], futures[:size]
            del items[:size], futures[:size]
            try:
                results = await self._process_batch(key, batch)
            except Exception as error:
                results = [error] * size
            for future, result in zip(batch_futures, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        del self._queues[key], self._tasks[key]
