"""Programs that some tests need."""

import os
import socket

import pytest


def require_program(path, name):
    """Skip without the program, except in CI, where nothing may be skipped."""
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
