import numpy as np
import pytest

from raysgns import Config
from raysgns.objectives import make_objective
from raysgns.objectives.sgns import Bowl
from raysgns.options.settings import Settings, with_defaults
from raysgns.protocol.messages import Push, RoundedRows
from raysgns.server.table import Table
from tests import reference
from tests.kernels.support import random_rows


def objective_of(name, size):
    config = with_defaults(Config(objective=name, vector_size=size, use_ray=False), False)
    return make_objective(Settings.of(config, 1, 1))


def make_table(objective, size):
    table = Table("words", objective_of(objective, size), 0)
    table.resize(2)
    return table


def random_changes(random, count, size, scale):
    levels = random.integers(-127, 128, (count, size)).astype(np.int8)
    return levels, (random.uniform(1, 3, count) * scale / 127).astype(np.float32)


def merged(objective, start, before, changes, gains, curvature, rate):
    table = make_table(objective, len(start))
    table.column("vectors")[1], table.column("sums")[1] = start, before
    for levels, scale, gain in zip(*changes, gains, strict=True):
        table.fold(Push(np.array([1]), RoundedRows(levels[None], scale[None], np.float32([gain]))))
    table.merge(objective_of(objective, len(start)), curvature, rate)
    assert not table.column("vectors")[0].any()
    assert table.column("sums")[1] == pytest.approx(before + sum(gains))
    return table.column("vectors")[1]


@pytest.mark.parametrize("gains", [[3.0], [1e-3, 2e-3], [5.0, 80.0, 0.1], [1e4] * 20])
def test_the_curvature_merge_matches_its_formula(gains):
    random = np.random.default_rng(0)
    basis, eigenvalues = np.linalg.qr(random.normal(size=(13, 13)))[0], np.array([0.05] * 10 + [0.3, 1, 4])
    start, changes = random.normal(size=13), random_changes(random, len(gains), 13, 1)
    exact = changes[0] * changes[1][:, None].astype(float)
    bowl = Bowl(eigenvalues[9:], np.ascontiguousarray(basis.T[10:], np.float32))
    expected = reference.curvature_merge(start, 10, exact, np.array(gains), (basis * eigenvalues) @ basis.T, 0.7)
    np.testing.assert_allclose(merged("sgns", start, 10, changes, gains, bowl, 0.7), expected, atol=1e-5)
    if len(gains) == 1:
        np.testing.assert_allclose(expected, start + exact[0])


def test_the_merge_on_the_sphere_matches_its_formula():
    start, changes = random_rows(1, 9, 0).vectors[0, :9], random_changes(np.random.default_rng(1), 3, 9, 0.1)
    gains = np.array([0.5, 4, 9])
    moved = start + (changes[1].astype(float) @ changes[0]) * reference.phi(0.3 * gains.sum()) / reference.phi(
        0.3 * (gains**2).sum() / gains.sum()
    )
    np.testing.assert_allclose(
        merged("spherical", start, 0, changes, gains, None, 0.04), moved / np.linalg.norm(moved), atol=1e-6
    )


def test_the_order_of_pushes_changes_no_bit():
    random = np.random.default_rng(2)
    levels, scales = random_changes(random, 300, 13, 10 ** random.uniform(-6, 0, 300))
    gains, bowl = 10 ** random.uniform(-4, 7, 300), Bowl(np.array([0.1, 2]), np.eye(1, 13, dtype=np.float32))
    orders = [random.permutation(300) for _ in range(5)]
    results = {merged("sgns", np.zeros(13), 10, (levels[o], scales[o]), gains[o], bowl, 1).tobytes() for o in orders}
    assert len(results) == 1


@pytest.mark.parametrize("objective", ["sgns", "spherical"])
def test_a_pulled_row_is_within_half_a_level_of_the_servers(objective):
    table, row = make_table(objective, 102), random_rows(1, 102, 0).vectors[0, :102]
    table.column("vectors")[1] = row
    levels, scales, _ = table.read_rounded(np.array([1, 0]))
    assert levels[0].tolist() == np.rint(row / abs(row).max() * 127).tolist()
    expected = 1 / np.linalg.norm(levels[0].astype(float)) if objective == "spherical" else abs(row).max() / 127
    assert scales[0] == pytest.approx(expected)
    assert not (levels[1] * scales[1]).any()
