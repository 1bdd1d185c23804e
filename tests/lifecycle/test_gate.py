import itertools
import json
import shutil

import numpy as np
import pytest

import raysgns
from raysgns import ConfigError, GateError, InputError
from raysgns.lifecycle.held_out import HeldOutPairs, sampled_tokens
from raysgns.lifecycle.opening import open_validation
from tests.nights import Nights, tokens_of
from tests.support import counts, fingerprint, topic_table, train, update, write_parquet

SPAM = ["t0w0 t1w0 t2w0 t3w0 t4w0 t5w0 buy now"] * 2_000


def shuffled(rows):
    tokens = " ".join(topic_table(rows, seed=77)["text"].to_pylist()).split()
    return [" ".join(row) for row in np.random.default_rng(0).permutation(tokens).reshape(rows, -1)]


def verdicts(report):
    return {check.passed for check in report.gate}


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.setattr("raysgns.lifecycle.held_out._PAIRS", 20_000)  # enough for so few keys
    nights = Nights(tmp_path)
    nights.add(rows=600)
    return nights


@pytest.fixture(scope="module")
def validation(tmp_path_factory):
    return write_parquet(tmp_path_factory.mktemp("validation") / "rows.parquet", topic_table(100, seed=99))


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Words are alike if they are of one topic."""
    words = [f"t{topic}w{word}" for topic in range(6) for word in range(4)]
    path = tmp_path_factory.mktemp("pairs") / "pairs.txt"
    path.write_text("".join(f"{a} {b} {int(a[1] == b[1])}\n" for a, b in itertools.combinations(words, 2)))
    return path


@pytest.mark.parametrize("gate", ["validation", "holdout", "surprise", "drift", "score"])
def test_each_gate_stops_shuffled_tokens_and_spam_and_passes_ordinary_days(nights, validation, pairs, gate):
    # An ordinary day moves so small a model's loss by 0.6% either way, so the limit is four times that.
    options = {
        "validation": {"validation": validation, "max_loss_rise": 0.025},
        "holdout": {"holdout": 0.1, "max_loss_rise": 0.025},
        "surprise": {"holdout": 0.1, "max_surprise": 0.2},
        "drift": {"max_drift": 0.002},
        "score": {"score_tests": {"pairs": pairs}},
    }[gate]
    nights.refresh(epochs=5, replay=0, **options)  # the limits are for updates on the new rows alone
    rate = {"learning_rate": 1.6} if gate == "score" else {}  # words of one topic stay the nearest for long
    for bad in (shuffled(600), SPAM):
        (before,) = nights.live(1)
        assert verdicts(before.report) == {True}
        path = nights.add(bad)
        with pytest.raises(GateError, match=path.name) as raised:
            nights.refresh(epochs=10, **rate)
        assert False in verdicts(raised.value.report)
        after = raysgns.load(nights.model)
        assert (after.version, fingerprint(after)) == (before.version, fingerprint(before))
        assert len(list(nights.model.glob("v*"))) == 2
    assert nights.live(1)[0].report.files_rejected == 2


@pytest.mark.parametrize("rows", ["validation", "holdout"])
def test_the_loss_is_measured_on_sequences_of_events(tmp_path, rows):
    def events(texts):
        pairs = [(session, item) for session, text in enumerate(texts) for item in text.split()]
        return dict(zip(("session", "item"), zip(*pairs, strict=True), strict=True))

    nights, good = Nights(tmp_path), topic_table(400)["text"].to_pylist()
    held_out = write_parquet(tmp_path / "held.parquet", events(good[300:])) if rows == "validation" else 0.1
    nights.add(events(good[:300]))
    nights.refresh(group_by="session", column="item", epochs=5, max_loss_rise=0.01, **{rows: held_out})
    nights.add(events(shuffled(300)))
    with pytest.raises(GateError, match="held-out loss"):
        nights.refresh()


def test_surprising_rows_are_rejected_before_any_training(nights, validation):
    nights.refresh(epochs=5, validation=validation, max_surprise=0.2)
    nights.add(["none of these is known"])
    with pytest.raises(GateError, match=r"share of known tokens went from 1\.0000 to 0\.0000"):
        nights.refresh(on_round=lambda _: pytest.fail("it trained"))
    nights.add()
    nights.kill(2)
    assert verdicts(nights.refresh().report) == {True}
    assert len(raysgns.load(nights.model).pinned().state.recent_nights) == 1  # the resumed night is on record
    with pytest.raises(ConfigError, match="Turn gate off"):
        update(nights.model, [["t0w0", "t0w1"]], incremental=True)


def test_a_rejection_prints_its_figures_and_its_remedies_work(nights, validation):
    gate = (f"--validation={validation}", "--max-loss-rise=0.01", "--replay=0")
    assert nights.run_refresh(*gate, epochs=5)[0] == 0
    good = nights.add()
    bad = nights.add(shuffled(600))
    status, facts, messages = nights.run_refresh(*gate, epochs=5)
    check = facts["report"]["gate"][0]
    assert (status, facts["outcome"], facts["version"], facts["rejected_files"]) == (3, "rejected", 2, [str(bad)])
    assert check["after"] > check["limit"] == pytest.approx(1.01 * check["before"])
    assert all(str(told) in messages for told in (f"{check['before']:.4f}", f"{check['after']:.4f}", bad))
    assert counts(raysgns.load(nights.model)) == tokens_of(nights.logs / "000.parquet", good)

    status, facts, _ = nights.run_refresh(*gate, epochs=5)
    assert (status, facts["outcome"], facts["report"]["files_rejected"]) == (3, "rejected", 1)
    assert nights.run("update", bad, "--retry-rejected", "--no-ray").exit_code == 3
    assert nights.run_refresh("--retry-rejected", "--no-gate")[0] == 0
    assert counts(raysgns.load(nights.model)) == tokens_of(*nights.logs.iterdir())
    assert nights.add(SPAM) and nights.run_refresh()[0] == 3  # the gate was off for one update


def test_a_resumed_update_is_gated_and_the_files_that_came_since_are_trained(nights, validation):
    nights.refresh(epochs=5, replay=0, validation=validation, max_loss_rise=0.01)
    bad = nights.add(shuffled(600))
    nights.kill(2)
    nights.add()
    with pytest.raises(GateError, match=bad.name):
        nights.refresh()
    assert counts(raysgns.load(nights.model)) == tokens_of(*set(nights.logs.iterdir()) - {bad})


def test_a_rejected_update_into_another_folder_changes_neither(nights, tmp_path):
    nights.refresh(max_drift=0)
    manifest = (nights.model / "manifest.json").read_bytes()
    with pytest.raises(GateError):
        update(nights.model, nights.add(), tmp_path / "new")
    assert (nights.model / "manifest.json").read_bytes() == manifest and not (tmp_path / "new").exists()


def test_tests_are_found_again_from_another_folder_and_a_lost_one_rejects_nothing(nights, pairs, monkeypatch):
    monkeypatch.chdir(nights.folder)
    shutil.copy(pairs, "pairs.txt")
    write_parquet(nights.folder / "rows.parquet", topic_table(50, seed=98))
    nights.run_refresh("--score-tests", json.dumps({"pairs": "pairs.txt", "sequences": ["rows.parquet"]}))
    monkeypatch.chdir(nights.logs)
    names = [check.name for check in nights.live(1, max_score_drop=1)[0].report.gate]
    assert names == [f"spearman on {nights.folder / 'pairs.txt'}", "hit_rate on sequences"]
    (nights.folder / "pairs.txt").unlink()
    with pytest.raises(InputError, match=r"pairs\.txt"):
        nights.add() and nights.refresh(on_round=lambda _: pytest.fail("it trained"))
    assert nights.info()["rejected_files"] == []


def test_a_gate_that_cannot_work_is_refused(nights):
    for options, message in (
        ({"max_loss_rise": 0.01}, "validation or holdout"),
        ({"max_score_drop": 0.1}, "score_tests"),
        ({"score_tests": {"sequences": True}}, "Set holdout"),
        ({"score_tests": {"pair": "men.txt"}}, "Did you mean 'pairs'"),
        ({"score_tests": {"sequences": topic_table()}}, "in files"),
    ):
        with pytest.raises(ConfigError, match=message):
            nights.refresh(**options)
    nights.refresh(max_drift=0.5)
    with pytest.raises(ConfigError, match="Turn gate off"):
        update(nights.model, iter([["a", "b"]]), incremental=True)
    assert "a" in update(nights.model, iter([["a", "b"]]), incremental=True, gate=False).wv


@pytest.mark.parametrize("objective", ["sgns", "cbow", "spherical"])
def test_the_gates_loss_is_the_objectives(tmp_path, corpus, objective):
    rows = [text.split()[:length] for length, text in enumerate(topic_table(7, seed=5)["text"].to_pylist())]
    model = train(corpus, objective=objective, window=2, validation=write_parquet(tmp_path / "rows.parquet", rows))
    config, words, context = model.config, model.wv, model.table("context")
    tokens = [key for row in rows for key in row]
    noise = {key: tokens.count(key) ** 0.75 for key in tokens}

    def loss(row, centre, others, partner):
        if objective == "spherical":
            anchor = context[row[centre]]
            losses = [max(config.margin - anchor @ words[partner] + anchor @ words[key], 0) for key in noise]
            return config.negative * np.average(losses, weights=list(noise.values()))
        given, wanted = (
            (words[others].mean(axis=0), row[centre]) if objective == "cbow" else (words[row[centre]], partner)
        )
        true, *false = (1 / (1 + np.exp(config.score_offset - given @ context[key])) for key in (wanted, *noise))
        return -np.log(true) - config.negative * np.average(np.log(1 - np.array(false)), weights=list(noise.values()))

    means = []
    for row, width in itertools.product(rows[2:], (1, 2)):
        for centre in range(len(row)):
            others = row[max(centre - width, 0) : centre] + row[centre + 1 : centre + width + 1]
            means.append(np.mean([loss(row, centre, others, partner) for partner in others]))
    version = model.pinned()
    drawn = HeldOutPairs.draw(version, config, sampled_tokens(version, config, open_validation(config)))
    assert drawn.loss(version) == pytest.approx(np.mean(means), rel=0.01)
