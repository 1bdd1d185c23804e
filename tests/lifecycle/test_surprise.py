"""The gate on new rows: which nights and files it takes for ordinary, and how a rejection reaches a scheduler."""

import gzip
import shutil

import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns import GateError
from raysgns.lifecycle.surprise import _fit
from tests.nights import Nights, tokens_of
from tests.support import counts, topic_table, train, update, write_parquet


def ordinary(rows=100, seed=50):
    return topic_table(rows, seed=seed)["text"].to_pylist()


def shuffled(texts):
    tokens = np.random.default_rng(0).permutation(" ".join(texts).split())
    return [" ".join(row) for row in np.array_split(tokens, len(texts))]


def gibberish(rows):
    return [" ".join(f"x{word}" for word in row) for row in np.random.default_rng(0).integers(9_999, size=(rows, 30))]


BAD = {
    "shuffled": shuffled(ordinary()),
    "adverts in known words": ["t0w0 t0w1 t0w2 t0w3", "t1w0 t1w1 t1w2 t1w3", "t2w0 t2w1 t2w2"] * 300,
    "unknown words": ordinary(5) + gibberish(95),
    "capitals": ordinary(5) + [text.upper() for text in ordinary(95)],
    "a column of ids": [f"doc-{number}" for number in range(500)],
    "a column of labels": [f"t{number % 6}w{number % 30}" for number in range(500)],
    "a column of users": [" ".join([text.split()[0]] * 30) for text in ordinary()],
}


def news(day, sessions=500):
    """Each day brings ten items in each of six topics. They take 40% of its clicks, and yesterday's the rest."""
    random = np.random.default_rng(day)
    topics = np.repeat(random.integers(6, size=sessions), 5)
    born = day - (random.random(len(topics)) > 0.4)
    items = 1000 * (born + 1) + 10 * topics + random.integers(10, size=len(topics))
    places = np.arange(len(topics))
    return pa.table({"session": 10_000 * day + places // 5, "time": 86_400 * day + places, "item": items})


EVENTS = {"group_by": "session", "order_by": "time", "column": "item", "epochs": 10}


@pytest.fixture(scope="module")
def lives(tmp_path_factory):
    """By the number of nights that the model has had since it was trained."""
    lives = {}
    for days in (0, 4):
        lives[days] = Nights(tmp_path_factory.mktemp("life"))
        lives[days].add(rows=400)
        lives[days].refresh(epochs=5, max_surprise=0.1)
        lives[days].live(days)
    return lives


def copy_of(life, folder):
    nights = Nights(folder)
    shutil.copytree(life.model, nights.model)
    shutil.copytree(life.logs, nights.logs)
    nights._days = iter(range(len(list(life.logs.iterdir())), 100))
    return nights


@pytest.fixture
def nights(lives, tmp_path):
    return copy_of(lives[4], tmp_path)


def rejected(nights, **options):
    with pytest.raises(GateError) as raised:
        nights.refresh(**options)
    return raised.value


@pytest.mark.parametrize("days", [0, 4])
def test_bad_nights_in_a_row_are_all_rejected_and_the_next_good_one_passes(lives, tmp_path, days):
    nights = copy_of(lives[days], tmp_path)
    for kind, rows in BAD.items():
        path = nights.add(rows)
        assert rejected(nights, on_round=lambda _: pytest.fail("it trained")).files == [str(path)], kind
    assert nights.live(1)[0].version == days + 2


def test_the_limits_tighten_as_the_model_learns_its_nights(lives, tmp_path):
    young = copy_of(lives[0], tmp_path / "young")
    old = copy_of(lives[4], tmp_path / "old")
    for nights in (young, old):
        nights.add(ordinary(30) + gibberish(30))
    assert young.refresh().outcome == "updated"
    assert "share of known tokens" in str(rejected(old))
    assert old.refresh(max_surprise=0.5, retry_rejected=True).outcome == "updated"


def test_small_and_late_files_pass(nights):
    for rows in (["t0w0"], ["new"], ["t0w0 t1w0", "t2w0 new"], ordinary(1), ordinary(3)):
        nights.add(rows)
        assert nights.refresh().outcome == "updated"


@pytest.mark.parametrize("kind", ["shuffled", "unknown words", "adverts in known words"])
def test_good_files_are_trained_beside_a_bad_one(lives, tmp_path, kind):
    nights = copy_of(lives[0], tmp_path)
    nights.add()
    bad = nights.add(BAD[kind])
    nights.add(rows=1_000)
    error = rejected(nights)
    assert error.files == [str(bad)] == nights.info()["rejected_files"]
    assert {check.file for check in error.report.gate if not check.passed} == {str(bad)}
    assert error.report.files_read == 2
    assert counts(raysgns.load(nights.model)) == tokens_of(*set(nights.logs.iterdir()) - {bad})


@pytest.mark.parametrize("name", ["day.txt", "day.txt.gz"])
def test_a_large_file_is_not_judged_by_its_beginning(nights, monkeypatch, name):
    monkeypatch.setattr("raysgns.lifecycle.surprise._TOKENS_A_NIGHT", 2_000)
    text = "\n".join(ordinary(200) + gibberish(4_000)).encode()
    (nights.logs / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    assert "share of known tokens" in str(rejected(nights))


def test_a_bad_night_cannot_hide_in_small_files(nights):
    for row in shuffled(ordinary(60)):
        nights.add([row])
    assert len(rejected(nights).files) == 60


def test_an_update_into_another_folder_leaves_the_bad_file_out(nights, tmp_path):
    manifest = (nights.model / "manifest.json").read_bytes()
    nights.add()
    bad = nights.add(BAD["shuffled"])
    with pytest.raises(GateError, match=bad.name):
        update(nights.model, nights.logs, tmp_path / "new")
    assert counts(raysgns.load(tmp_path / "new")) == tokens_of(*set(nights.logs.iterdir()) - {bad})
    assert (nights.model / "manifest.json").read_bytes() == manifest


@pytest.mark.parametrize("ending", ["a good night", "the file leaves", "no gate", "it is trained"])
def test_a_retry_fails_too_until_the_rejection_ends(nights, ending):
    nights.add()
    bad = nights.add(BAD["capitals"])
    for _ in range(2):
        status, facts, messages = nights.run_refresh()
        assert (status, facts["outcome"], facts["version"], facts["rejected_files"]) == (3, "rejected", 6, [str(bad)])
        assert "share of known tokens" in messages
    with pytest.raises(GateError, match="Nothing is new"):
        update(nights.model, nights.logs)

    if ending == "a good night":
        nights.live(1)
    elif ending == "the file leaves":
        bad.unlink()
    else:
        nights.refresh(gate=False, retry_rejected=ending == "it is trained")
    assert nights.refresh().outcome == "idle"
    assert ("T0W0" in raysgns.load(nights.model).wv) == (ending == "it is trained")


def test_a_kill_does_not_hide_a_rejection_even_if_more_files_come(nights):
    bad = nights.add(BAD["shuffled"])
    nights.add()
    nights.kill(2)
    nights.add()
    assert rejected(nights).files == [str(bad)]
    assert counts(raysgns.load(nights.model)) == tokens_of(*set(nights.logs.iterdir()) - {bad})
    assert rejected(nights).files == [str(bad)]


def test_new_features_neither_hide_a_rejection_nor_share_it(tmp_path):
    nights = Nights(tmp_path)
    features = write_parquet(tmp_path / "features.parquet", {"key": ["t0w0", "t0w1"], "brand": ["a", "a"]})
    nights.add(rows=400)
    nights.refresh(epochs=5, max_surprise=0.1, features=features)
    write_parquet(features, {"key": ["t0w0", "t0w1", "unsold"], "brand": ["a", "a", "a"]})
    bad = nights.add(BAD["shuffled"])
    for _ in range(3):
        assert rejected(nights).files == [str(bad)]
    assert raysgns.load(nights.model).wv["unsold"].any()


def test_rows_that_are_appended_to_a_trained_file_are_judged_by_themselves(nights):
    log = nights.logs / "app.log"
    log.write_text("".join(f"{row}\n" for row in ordinary(1_000)))
    before = counts(nights.refresh())
    with log.open("a") as file:
        file.writelines(f"{row}\n" for row in BAD["shuffled"])
    assert rejected(nights).files == rejected(nights).files == [str(log)]
    with log.open("a") as file:
        file.writelines(f"{row}\n" for row in ordinary(100, seed=51))
    assert sum(counts(nights.refresh()).values()) == sum(before.values()) + 100 * 30


def test_a_lasting_change_needs_one_night_without_the_gate(nights):
    def relaunched(seed):
        return [text.upper() for text in ordinary(300, seed)]

    nights.add(relaunched(1))
    rejected(nights)
    nights.refresh(retry_rejected=True, gate=False, epochs=5)
    nights.add(relaunched(2))
    assert nights.refresh().outcome == "updated"


def test_a_model_with_no_record_and_no_files_is_still_guarded(tmp_path):
    train(topic_table(), tmp_path / "model", epochs=5)
    for kind in ("shuffled", "capitals"):
        with pytest.raises(GateError):
            update(tmp_path / "model", pa.table({"text": BAD[kind]}), max_surprise=0.1)
    assert update(tmp_path / "model", topic_table(seed=1), max_surprise=0.1).version == 2


def test_news_passes_in_parts_after_a_lost_night_and_after_an_outage(tmp_path):
    nights = Nights(tmp_path)
    for day in range(5):
        events = news(day)
        for part in range(2):  # which share their sessions
            nights.add(events.take(np.arange(part, len(events), 2)))
        nights.refresh(max_surprise=0.1, holdout=0.1, **EVENTS)

    events = news(5)
    nights.add(events.set_column(2, "item", pa.array(np.random.default_rng(0).permutation(events["item"]))))
    assert "fit of neighbours" in str(rejected(nights))
    # A few readers still click on what the model knows.
    nights.add(pa.concat_tables([news(6), news(4, sessions=100)]))
    assert nights.refresh().outcome == "updated"

    for day in range(7, 12):
        nights.add(news(day))
    assert nights.refresh().report.files_read == 5


@pytest.mark.parametrize("holdout", [0, 0.2])
def test_sequences_are_scored_on_the_newest_events_and_not_on_a_file_that_ages(tmp_path, holdout):
    nights = Nights(tmp_path)
    test = write_parquet(tmp_path / "test.parquet", news(0, sessions=100))
    options = EVENTS | {"score_tests": {"sequences": test}, "holdout": holdout, "replay": 0, "expire_after": 2}
    hit_rates = []
    for day in range(4):
        nights.add(news(day, sessions=300))
        model = nights.refresh(**options)
        hit_rates.append(raysgns.evaluate(model, sequences=test)["sequences"]["hit_rate"])
    assert hit_rates[-1] < hit_rates[0] - 0.1
    (check,) = model.report.gate
    assert ("held-out" in check.name, check.after > check.before) == (bool(holdout), True)


def test_the_newest_sequences_stop_an_update_that_does_harm(tmp_path):
    nights = Nights(tmp_path)
    nights.add(news(0, sessions=1_500))
    nights.refresh(score_tests={"sequences": True}, holdout=0.3, **EVENTS)
    nights.add(news(0, sessions=1_400))
    assert "newest held-out sequences" in str(rejected(nights, max_vocab_size=40))


def test_the_fit_is_the_share_of_swaps_that_score_lower(corpus):
    model = train(corpus, epochs=1, learning_rate=0.02)
    keys = model.wv.index_to_key
    context = model.table("context")
    rows = [text.split()[:2] for text in ordinary(5)] + [text.split()[:2] for text in shuffled(ordinary(4))]
    wins = []
    for place, (a, b) in enumerate(rows):
        for c, d in rows[:place] + rows[place + 1 :]:
            gain = sum(
                sign * float(model.wv[first] @ context[second])
                for sign, first, second in ((1, a, b), (1, c, d), (-1, a, d), (-1, c, b))
            )
            wins.append(0 if {a, c} & {b, d} or a == c or b == d else np.sign(gain))
    pairs = np.array([[keys.index(key) for key in row] for row in rows])
    assert _fit(model.pinned(), pa.array(keys), pairs) == pytest.approx(np.mean(wins))


@pytest.mark.parametrize(
    "options", [{"objective": "cbow"}, {"objective": "spherical"}, {"max_n": 4}, {"incremental": True}], ids=str
)
def test_every_kind_of_model_tells_a_shuffled_file_from_a_good_one(tmp_path, options):
    nights = Nights(tmp_path)
    nights.add(rows=400)
    nights.refresh(epochs=5, max_surprise=0.1, **options)
    bad = nights.add(BAD["shuffled"])
    nights.add()
    assert rejected(nights).files == [str(bad)]
    assert counts(raysgns.load(nights.model)) == tokens_of(*set(nights.logs.iterdir()) - {bad})
