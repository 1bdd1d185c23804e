"""Options and their files, at their limits and past them."""

import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner

from raysgns import ConfigError, TrainingError
from raysgns.cli import program
from raysgns.options.config import Config, gather_options
from raysgns.options.yaml_file import MOST_BYTES
from tests.support import topic_precision, train, update

NUMBERS = [name for name, field in Config.model_fields.items() if field.annotation in (int, int | None)]


def read(tmp_path, text):
    (tmp_path / "options.yaml").write_text(text)
    return gather_options(tmp_path / "options.yaml", {})


def aliases(levels, width, opening="[", closing="]", first="[x]"):
    lines = [f"  a{n}: &a{n} {opening}{', '.join([f'*a{n - 1}'] * width)}{closing}" for n in range(1, levels)]
    return "\n".join(["score_tests:", f"  a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        pytest.param(aliases(20, 9), "aliases stand for more than 128 KiB", id="nested aliases"),
        pytest.param(aliases(12, 9, "{<<: [", "]}", "{x: 1}"), "aliases stand for more", id="nested merges"),
        pytest.param(aliases(2, 500, first="x" * 50_000), "aliases stand for more", id="a long text repeated"),
        pytest.param(aliases(300, 1), "more than 32 levels", id="a chain of aliases"),
        pytest.param("score_tests: &a {pairs: *a}", "something that holds it", id="a circle"),
        pytest.param("window: " + "[" * 5_000 + "]" * 5_000, "more than 32 levels", id="deep lists"),
        pytest.param("window:\n" + "- " * 5_000 + "1", "more than 32 levels", id="deep blocks"),
        pytest.param("window: " + "x" * MOST_BYTES, "larger than 128 KiB", id="a large file"),
        pytest.param("window: " + "x" * 100_000, "window must be", id="a long value"),
        pytest.param("window: " + "9" * 10_000, "window must be", id="a long number"),
        pytest.param("? " + "x" * 100_000 + "\n: 1", "There is no option", id="a long name"),
        pytest.param("".join(f"key{n}: 1\n" for n in range(1_000)), "There is no option", id="many names"),
        pytest.param("score_tests: {topn: !!bool maybe}", "Cannot read", id="a wrong tag"),
    ],
)
def test_a_file_past_a_limit_gets_a_short_refusal(tmp_path, text, reason):
    with pytest.raises(ConfigError, match=reason) as caught:
        read(tmp_path, text)
    assert len(str(caught.value)) < 500


def test_everyday_aliases_work(tmp_path):
    config = read(tmp_path, "validation: &held held.txt\nscore_tests:\n  <<: {topn: 5}\n  sequences: *held")
    assert config.score_tests == {"topn": 5, "sequences": "held.txt"}


@pytest.mark.parametrize("number", [2**63, "9" * 23, 10**5_000], ids=["2^63", "23 digits", "5,000 digits"])
def test_no_option_takes_a_number_past_64_bits(number):
    assert "max_vocab_size" in NUMBERS
    for name in NUMBERS:
        with pytest.raises(ConfigError, match=f"^{name} must be .{{10,150}}$"):
            Config(**{name: number})


def test_a_flag_of_deep_json_is_refused():
    result = CliRunner().invoke(program, ["train", "in", "-o", "out", "--score-tests", "[" * 100_000])
    assert (result.exit_code, "must be a JSON object" in result.output) == (2, True)


@pytest.mark.parametrize(
    "options",
    [
        {"window": 10_000, "negative": 1_000},
        {"window": 1_000, "negative": 1_000, "objective": "spherical"},
        {"threads": 1_024, "vector_size": 4_096},
    ],
)
def test_options_that_are_too_large_together_are_refused_before_the_input_is_read(options):
    with pytest.raises(ConfigError, match=r"\w+ times \w+ must be at most"):
        train("no such input", **options)


def test_the_widest_window_runs_in_little_memory(corpus):
    train(corpus, epochs=1)  # so that compiling is not measured
    tracemalloc.start()
    try:
        model = train(corpus, window=10_000, negative=25, shared_windows=1, epochs=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 << 20
    assert topic_precision(model.wv) > 0.95


def test_the_largest_numbers_run(corpus, tmp_path):
    counts = dict.fromkeys(("max_vocab_size", "patience", "keep_versions", "seed"), 2**63 - 1)
    shares = dict.fromkeys(("replay", "checkpoint_seconds", "max_loss_rise"), 1e308)
    train(corpus / "part-0.parquet", tmp_path, holdout=0.2, **counts, **shares)
    assert update(tmp_path, corpus).report.rows_read == 300


def test_running_out_of_memory_is_explained(corpus):
    def allocate(_):
        np.zeros(1 << 58, np.uint8)

    with pytest.raises(TrainingError, match=r"more memory.*Lower threads"):
        train(corpus, on_round=allocate)
