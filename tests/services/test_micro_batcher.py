import asyncio

import pytest

from overflight.errors import UnavailableError
from overflight.services.micro_batcher import MicroBatcher


async def invert_numbers(key, numbers):
    if key == "failing":
        raise OSError
    return [1 / number if number else ZeroDivisionError() for number in numbers]


def test_queued_items_are_batched_by_key_up_to_the_batch_size():
    batches = []

    async def process_batch(key, numbers):
        batches.append((key, numbers))
        return await invert_numbers(key, numbers)

    async def submit_items():
        batcher = MicroBatcher(process_batch, lambda items: min(len(items), 2))
        return await asyncio.gather(*map(batcher.submit, "aaba", [1, 2, 4, 5]))

    assert asyncio.run(submit_items()) == [1, 0.5, 0.25, 0.2]
    assert sorted(batches) == [("a", [1, 2]), ("a", [5]), ("b", [4])]


def test_an_error_or_a_cancellation_affects_only_its_item_or_batch():
    async def submit_items():
        batcher = MicroBatcher(invert_numbers)
        batcher.submit("a", 4).cancel()
        futures = map(batcher.submit, ["a", "a", "failing", "failing"], [0, 2, 1, 1])
        return await asyncio.gather(*futures, return_exceptions=True)

    types = [type(result) for result in asyncio.run(submit_items())]
    assert types == [ZeroDivisionError, float, OSError, OSError]


def test_a_full_queue_rejects_items_until_it_drains():
    async def submit_items():
        batcher = MicroBatcher(invert_numbers, max_queue_length=1)
        first = batcher.submit("a", 1)
        with pytest.raises(UnavailableError):
            batcher.submit("a", 2)
        return await first, await batcher.submit("a", 2)

    assert asyncio.run(submit_items()) == (1, 0.5)
