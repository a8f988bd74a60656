"""Lets a run take a share of the large sweeps.

A test marked `sweep` tries one part of croft on many shapes or seeds, so its cases differ mostly in
the code that croft generates, which no sanitizer sees. With CROFT_TEST_ONE_IN=N, one in N of them
runs, and always the same ones.
"""

import collections
import os
import zlib

import pytest

ONE_IN = int(os.environ.get("CROFT_TEST_ONE_IN", 1))


@pytest.fixture
def one_in():
    """For a test that loops over its own seeds."""
    return ONE_IN


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: CROFT_TEST_ONE_IN may leave some of its cases out")


def pytest_collection_modifyitems(config, items):
    sweeps = collections.defaultdict(list)
    # Shuffled, since every third case of a product of lists may have the same value from one.
    for item in sorted(items, key=lambda item: zlib.crc32(item.name.encode())):
        if item.get_closest_marker("sweep"):
            sweeps[item.function].append(item)
    left_out = [item for cases in sweeps.values() for i, item in enumerate(cases) if i % ONE_IN]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
