"""Checkpoints, signals and resume, none of which needs Ray."""

import json
import shutil
import signal

import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program
from raysgns.driver import interrupts
from raysgns.protocol import shares
from tests.scenarios import KINDS, OBJECTIVES, Scenario, assert_stopped_cleanly, flags, run_signalled
from tests.support import Crash, fingerprint, topic_table, train, update, write_parquet


def signal_after(last_round, times=1):
    def on_round(progress):
        for _ in range(times * (progress.round == last_round)):
            signal.raise_signal(signal.SIGINT)

    return on_round


def crash(*arguments):
    raise Crash


def info(model, *flags):
    result = CliRunner().invoke(program, ["info", str(model), *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if flags else result.stdout


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("objective", "workers"), [("sgns", 3), ("spherical", 2), ("spherical", 1)])
def test_a_run_that_is_stopped_after_every_round(tmp_path, corpus, objective, workers, kind):
    epochs = 1 if "incremental" in kind or workers > 1 else 3
    scenario = Scenario(tmp_path, corpus, objective, kind, num_workers=workers, epochs=epochs)
    with pytest.raises(KeyboardInterrupt, match="1 round"):
        scenario.run(on_round=signal_after(1))
    for number in range(2, scenario.report.rounds + 1):
        with pytest.raises(KeyboardInterrupt, match=f"{number} round"):
            raysgns.resume(scenario.output, on_round=signal_after(number))
    scenario.check(raysgns.resume(scenario.output))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("update", {"freeze": True}),
        ("update", {"decay": 0.5, "min_count": 40}),
        ("incremental update", {"max_vocab_size": 60, "schedule": "inverse-time"}),
        ("train", {"num_servers": 3, "sample": 0.01}),
    ],
)
def test_options_with_a_state_of_their_own(tmp_path, corpus, kind, options):
    scenario = Scenario(tmp_path, corpus, "spherical", kind, **options)
    with pytest.raises(KeyboardInterrupt):
        scenario.run(on_round=signal_after(3))
    scenario.check(raysgns.resume(scenario.output))


@pytest.mark.parametrize("checkpoint_seconds", [0, 300])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_interrupted_update_leaves_the_finished_model(tmp_path, corpus, objective, checkpoint_seconds):
    scenario = Scenario(tmp_path, corpus, objective, "update", checkpoint_seconds=checkpoint_seconds)
    with pytest.raises(Crash):
        scenario.run(on_round=lambda progress: progress.round == 3 and crash())
    assert fingerprint(raysgns.load(scenario.output)) == fingerprint(scenario.base)
    facts = info(scenario.output, "--json")
    assert facts["finished"] is True
    assert facts["unfinished_run"] == {"kind": "update", "rounds_saved": 0 if checkpoint_seconds else 2}
    scenario.check(raysgns.resume(scenario.output))
    assert info(scenario.output, "--json")["unfinished_run"] is None


def test_a_crash_in_the_middle_of_a_checkpoint(tmp_path, corpus, monkeypatch):
    scenario = Scenario(tmp_path, corpus, "sgns", "train", checkpoint_seconds=0)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        scenario.run(on_round=lambda progress: progress.round == 3 and patch.setattr(shares, "write_table", crash))
    assert raysgns.load(scenario.output, checkpoint=True).report.rounds == 2
    scenario.check(raysgns.resume(scenario.output))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_the_program_is_signalled_and_resumed(tmp_path, corpus, number):
    model, options = (
        tmp_path / "model",
        {"num_workers": 2, "checkpoint_seconds": 0 if number == signal.SIGKILL else 300},
    )
    result = run_signalled(number, 3, "train", corpus, "-o", model, "--no-ray", *flags(**options))
    if number == signal.SIGKILL:
        assert result.returncode == -number
    else:
        assert_stopped_cleanly(result, number, 3)
    assert info(model, "--json")["finished"] is False
    assert "unfinished" in info(model)
    with pytest.raises(raysgns.ModelError, match=r"unfinished.*resume"):
        update(model, corpus)
    rounds = []
    resumed = raysgns.resume(model, on_round=lambda progress: rounds.append(progress.round))
    assert rounds[0] == (3 if number == signal.SIGKILL else 4)
    assert fingerprint(resumed) == fingerprint(train(corpus, **options))


@pytest.mark.parametrize(("echo_seconds", "saved"), [(0, 0), (600, 2)], ids=["second signal", "echo"])
def test_a_second_signal_stops_at_once_unless_it_is_an_echo(tmp_path, corpus, monkeypatch, echo_seconds, saved):
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", echo_seconds)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(KeyboardInterrupt, match=f"{saved} round"):
        train(corpus, tmp_path, num_workers=2, on_round=signal_after(2, times=2))
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    facts = info(tmp_path, "--json")
    assert (facts["finished"], facts["unfinished_run"]["rounds_saved"]) == (False, saved)


def test_a_signal_during_the_last_save_is_not_lost(tmp_path, corpus, monkeypatch):
    write_table = shares.write_table
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", 600)
    monkeypatch.setattr(shares, "write_table", lambda *given: signal.raise_signal(signal.SIGINT) or write_table(*given))
    with pytest.raises(KeyboardInterrupt, match="had finished"):
        train(corpus, tmp_path)
    assert raysgns.load(tmp_path).finished


def test_resume_needs_the_input_as_it_was(tmp_path, corpus):
    data, model = shutil.copytree(corpus, tmp_path / "data"), tmp_path / "model"
    with pytest.raises(KeyboardInterrupt):
        train(data, model, on_round=signal_after(1))
    (data / "part-1.parquet").unlink()
    with pytest.raises(raysgns.InputError, match=r"resume.*part-1"):
        raysgns.resume(model)
    write_parquet(data / "part-1.parquet", topic_table(300, seed=5))
    with pytest.raises(raysgns.InputError, match=r"part-1\.parquet has changed"):
        raysgns.resume(model)
    shutil.copy(corpus / "part-1.parquet", data)
    write_parquet(data / "part-2.parquet", topic_table(300, seed=5))  # it is no part of this run
    assert fingerprint(raysgns.resume(model)) == fingerprint(train(corpus))


def test_input_in_memory_cannot_be_resumed(tmp_path):
    with pytest.raises(KeyboardInterrupt, match="cannot be resumed"):
        train(topic_table(), tmp_path, on_round=signal_after(1))
    with pytest.raises(raysgns.ModelError, match=r"memory.*Start it again"):
        raysgns.resume(tmp_path)


def test_an_interrupted_stream_goes_on_with_update(tmp_path, corpus):
    scenario = Scenario(tmp_path, corpus, "sgns", "stream", num_workers=1)
    with pytest.raises(KeyboardInterrupt, match="with update"):
        scenario.run(on_round=signal_after(2))
    saved = raysgns.load(scenario.output, checkpoint=True).wv.counts.sum()
    with pytest.raises(raysgns.ModelError, match=r"memory.*with update"):
        raysgns.resume(scenario.output)
    model = update(scenario.output, [["t0w0", "t0w1"]] * 50, holdout=0)
    assert model.finished and model.wv.counts.sum() == saved + 100


def test_resume_leaves_a_finished_model_as_it_is(tmp_path, corpus):
    train(corpus, tmp_path)
    manifest = (tmp_path / "manifest.json").read_bytes()
    assert raysgns.resume(tmp_path).finished
    assert (tmp_path / "manifest.json").read_bytes() == manifest
