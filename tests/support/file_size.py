"""A simulated full disk."""

import resource
from contextlib import contextmanager


@contextmanager
def limit_file_size(max_bytes):
    """Make writes past `max_bytes` fail with EFBIG, here and in processes started in the block."""
    original = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)
