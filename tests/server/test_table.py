import numpy as np
import pytest

from raysgns import Config
from raysgns.objectives.sgns import Bowl
from raysgns.protocol.messages import Push, RowValues
from raysgns.server.table import Table
from raysgns.settings import Settings, with_defaults
from tests import reference
from tests.kernels.support import random_rows


def merged(objective, start, before, changes, gains, curvature, rate):
    size = len(start)
    config = with_defaults(Config(objective=objective, vector_size=size, use_ray=False), False)
    table = Table("words", Settings.of(config, 1, 1).make_objective(), 0)
    table.resize(2)
    table.column("vectors")[1], table.column("sums")[1] = start, before
    for change, gain in zip(changes, gains, strict=True):
        table.fold(Push(np.array([1]), RowValues(change[None].astype(np.float32), np.array([gain]))))
    table.merge(curvature, rate)
    assert not table.column("vectors")[0].any()
    assert table.column("sums")[1] == pytest.approx(before + sum(gains))
    return table.column("vectors")[1]


@pytest.mark.parametrize("gains", [[3.0], [1e-3, 2e-3], [5.0, 80.0, 0.1], [1e4] * 20])
def test_the_curvature_merge_matches_its_formula(gains):
    random = np.random.default_rng(0)
    basis, eigenvalues = np.linalg.qr(random.normal(size=(13, 13)))[0], np.array([0.05] * 10 + [0.3, 1, 4])
    start, changes = random.normal(size=13), random.normal(size=(len(gains), 13))
    bowl = Bowl(eigenvalues[9:], np.ascontiguousarray(basis.T[10:], np.float32))
    expected = reference.curvature_merge(start, 10, changes, np.array(gains), (basis * eigenvalues) @ basis.T, 0.7)
    np.testing.assert_allclose(merged("sgns", start, 10, changes, gains, bowl, 0.7), expected, atol=1e-5)
    if len(gains) == 1:
        np.testing.assert_allclose(expected, start + changes[0])


def test_the_merge_on_the_sphere_matches_its_formula():
    start, changes = random_rows(1, 9, 0).vectors[0, :9], np.random.default_rng(1).normal(size=(3, 9)) / 10
    gains = np.array([0.5, 4, 9])
    moved = start + changes.sum(axis=0) * reference.phi(0.3 * gains.sum()) / reference.phi(
        0.3 * (gains**2).sum() / gains.sum()
    )
    np.testing.assert_allclose(
        merged("spherical", start, 0, changes, gains, None, 0.04), moved / np.linalg.norm(moved), atol=1e-6
    )
