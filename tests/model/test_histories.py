"""infer of histories, and the rule that tells them from texts."""

import numpy as np
import pyarrow as pa
import pytest

import raysgns
from tests.support import aisle_sessions, train

SESSIONS = aisle_sessions(60)
NAMED = [[f"sku{item}" for item in row] for row in SESSIONS]
EVENTS = pa.table(
    {
        "user": [user for user, row in enumerate(NAMED) for _ in row],
        "time": [time for row in NAMED for time in range(len(row))],
        "item": [item for row in NAMED for item in row],
    }
)
AS_EVENTS = {"group_by": "user", "order_by": "time", "column": "item"}


def are_histories(model, *rows, **keywords):
    return model.infer(*rows, **keywords).shape[1] == model.table("candidates").vector_size


def test_what_a_model_was_trained_on_tells_what_it_is_given(caplog):
    assert are_histories(train(EVENTS, **AS_EVENTS), NAMED[:2])
    documents = train(EVENTS, objective="spherical", **AS_EVENTS)
    assert not are_histories(documents, NAMED[:2])
    assert are_histories(documents, histories=NAMED[:2])
    named = train(NAMED)
    assert are_histories(named, [{"sku101": 2}])
    assert are_histories(named, histories=NAMED[:2])
    assert "plain lists" not in caplog.text
    numbered = train(SESSIONS)
    assert are_histories(numbered, SESSIONS[:2]) and are_histories(numbered, SESSIONS[:2])
    assert caplog.text.count("These are taken for histories") == 1


def test_a_table_of_events_gives_each_users_vector():
    model = train(EVENTS, **AS_EVENTS)
    shuffled = EVENTS.take(np.random.default_rng(0).permutation(len(EVENTS)))
    assert np.array_equal(model.infer(shuffled), model.infer(NAMED))
    assert model.recommend(histories=shuffled.to_pandas()) == model.recommend(histories=NAMED)


def test_a_model_of_pairs_ranks_one_key_as_recommend_does_and_says_so(caplog):
    model = train(SESSIONS)
    candidates = model.table("candidates")
    one, none = model.infer(histories=[[101], [999]]) @ candidates.vectors.T
    expected = {key: score for key, score in zip(candidates, one, strict=True) if key != 101}
    assert dict(model.recommend([101], topn=1_000)) == pytest.approx(expected, abs=1e-5)
    assert [key for key, _ in model.recommend([])] == [
        candidates.index_to_key[place] for place in np.argsort(-none, kind="stable")[:10]
    ]
    assert "only for a history of one key" in caplog.text
    assert model.infer(histories=[]).shape == (0, candidates.vector_size)


def test_mistakes_are_named():
    model = train(SESSIONS)
    for call, message in [
        (lambda: model.infer(), "one list"),
        (lambda: model.infer(texts=[[1]], histories=[[1]]), "one list"),
        (lambda: model.infer(histories=[101, 102]), "101 is not"),
        (lambda: model.infer(histories={7: [101]}), "values"),
        (lambda: model.infer(histories=[[101]], epochs=3), "needs no training"),
        (lambda: model.infer(texts=[[101]], popularity=0), "applies to histories"),
    ]:
        with pytest.raises(raysgns.RaysgnsError, match=message):
            call()
