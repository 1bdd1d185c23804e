import math

import pytest

from raysgns.errors import ConfigError
from raysgns.runtime.placement import check_room_for_servers, default_servers, default_workers


@pytest.mark.parametrize(
    ("workers", "gigabytes", "nodes", "servers"),
    [(32, 1, 1, 1), (32, 0.01, 40, 1), (32, 1, 8, 8), (4, 1, 8, 4), (1, 40, 8, 3), (2, math.inf, 5, 5), (2, 1, 0, 1)],
)
def test_the_default_number_of_servers(workers, gigabytes, nodes, servers):
    assert default_servers(workers, gigabytes * 1e9, [64e9] * nodes) == servers


@pytest.mark.parametrize(
    ("cpus", "given", "chosen"),
    [
        ([], (None, None), (1, 1)),
        ([0, 0], (3, None), (3, 1)),
        ([16] * 4, (None, None), (4, 16)),
        ([16] * 4, (6, None), (6, 8)),
        ([2, 64], (None, None), (1, 64)),
        ([2, 64, 64, 64], (None, None), (3, 64)),
        ([2, 64, 64], (2, None), (2, 64)),
        ([2, 64, 64], (4, None), (4, 32)),
        ([2, 64, 64], (None, 16), (2, 16)),
        ([63, 64, 64, 64], (None, None), (4, 63)),
        ([8, 16], (None, None), (3, 8)),
        ([4] * 16 + [64], (None, None), (32, 4)),
    ],
)
def test_the_default_workers_and_threads_use_most_of_the_cpus(cpus, given, chosen):
    assert default_workers(cpus, *given) == chosen


def test_more_servers_than_the_nodes_have_memory_for_are_refused():
    for servers, memories in ((32, [8e9]), (256, [8e9] * 8), (3, [1e6]), (256, [])):
        check_room_for_servers(servers, memories)
    with pytest.raises(ConfigError, match="memory for 38 of them, not for 256"):
        check_room_for_servers(256, [8e9])
