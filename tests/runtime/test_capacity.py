import math

import pytest

from raysgns.runtime.capacity import default_servers


@pytest.mark.parametrize(
    ("workers", "gigabytes", "nodes", "servers"),
    [(32, 1, 1, 1), (32, 0.01, 40, 1), (32, 1, 8, 8), (4, 1, 8, 4), (1, 40, 8, 3), (2, math.inf, 5, 5), (2, 1, 0, 1)],
)
def test_the_default_number_of_servers(workers, gigabytes, nodes, servers):
    assert default_servers(workers, gigabytes * 1e9, [64e9] * nodes) == servers
