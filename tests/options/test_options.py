"""No option is ignored, and one that is unknown is pointed to its equivalent."""

from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

import raysgns
from raysgns import ConfigError
from raysgns.cli import program
from raysgns.options.config import gather_options
from tests.support import counts, train, update, write_parquet

ROOT = Path(__file__).parents[2]
LISTS = [["a", "B"]] * 5


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"margin": 0.3}, {"objective": "spherical"}),
        ({"shared_windows": 2, "objective": "spherical"}, {"objective": "sgns"}),
        ({"backward_weight": 0.5, "objective": "cbow"}, {"objective": "sgns"}),
        ({"batch_tokens": 5_000}, {"incremental": True}),
        ({"schedule_tokens": 50}, {"schedule": "inverse-time"}),
        ({"address": "auto"}, {"address": None}),
        ({"encoding": "cp1252"}, {"encoding": "utf8"}),
        ({"delimiter": ";"}, {"delimiter": None}),
    ],
)
def test_an_option_that_cannot_apply_is_refused(corpus, options, remedy):
    with pytest.raises(ConfigError, match=f"^{next(iter(options))} (applies only|cannot apply) to"):
        train(corpus, **options)
    assert train(corpus, epochs=1, **options | remedy).report.rows_read == 600


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("options", [{"column": "body"}, {"input_format": "csv"}, {"tokenizer": "words"}])
def test_plain_rows_are_read_without_options(options, incremental):
    with pytest.raises(ConfigError, match=f"{next(iter(options))} cannot apply to the input"):
        train(iter(LISTS), incremental=incremental, **options)


def test_for_skip_gram_an_id_column_only_tells_the_text_apart(caplog):
    assert counts(train(pa.table({"name": ["x"], "body": ["a b"]}), id_column="name")) == {"a": 1, "b": 1}
    assert "Document vectors need spherical" in caplog.text


def test_a_reading_option_must_apply_to_one_input(tmp_path):
    (tabbed := tmp_path / "posts.txt").write_text("id\tbody\n1\ta b\n")
    lists = write_parquet(tmp_path / "lists.parquet", {"body": LISTS})
    with pytest.raises(ConfigError, match=r"cannot apply to .*posts\.txt.*input_format"):
        train(tabbed, column="body", delimiter="tab")
    assert counts(train(tabbed, column="body", delimiter="tab", input_format="tsv")) == {"a": 1, "b": 1}
    with pytest.raises(ConfigError, match="tokenizer cannot apply"):
        train(lists, tokenizer="words")
    assert train([lists, tabbed], column="body", tokenizer="words").report.rows_read == 7


@pytest.mark.parametrize("objective", ["sgns", "spherical"])
def test_inherited_and_default_values_are_no_mistake(tmp_path, objective):
    table = pa.table({"body": ["a b"] * 5})
    model = train(table, tmp_path, objective=objective, column="body", tokenizer="words")
    assert counts(update(tmp_path, LISTS)) == {"a": 10, "b": 5, "B": 5}
    assert raysgns.train(table, config=model.config).config == model.config


def test_configuration_files_are_merged_and_the_later_wins(tmp_path, corpus):
    (tmp_path / "a.yaml").write_text("window: 2\nnegative: 3\nepochs: 4")
    (tmp_path / "b.yaml").write_text("negative: 7")
    files = ["--config", f"{tmp_path}/a.yaml", "--config", f"{tmp_path}/b.yaml"]
    flags = ["--epochs=1", "--vector-size=16", "--no-ray"]
    assert CliRunner().invoke(program, ["train", str(corpus), "-o", f"{tmp_path}/m", *files, *flags]).exit_code == 0
    config = raysgns.load(tmp_path / "m").config
    assert (config.window, config.negative, config.epochs) == (2, 7, 1)
    result = CliRunner().invoke(program, ["train", "in", "-o", "out", "--validation=a", "--validation=b"])
    assert (result.exit_code, "only once" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("workers", "Use threads"), ("alpha", "learning_rate"), ("sg", "Use objective"), ("maxIter", "epochs")],
)
def test_another_programs_option_is_pointed_to_ours(name, advice):
    with pytest.raises(ConfigError, match=advice):
        train(LISTS, **{name: 1})
    assert advice in CliRunner().invoke(program, ["train", "in", "-o", "out", f"--{name}", "1"]).output


def test_restrict_vocab_is_a_number():
    with pytest.raises(ConfigError, match="not a set"):
        train(LISTS).wv.most_similar("a", restrict_vocab={"B"})


def test_a_ready_file_is_found_by_its_name_from_any_folder(tmp_path, monkeypatch):
    expected = gather_options(ROOT / "configs/items.yaml", {})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "items").mkdir()  # as an input may be named
    assert gather_options("items", {}) == expected != raysgns.Config()
    with pytest.raises(ConfigError, match=r"no such file\. Did you mean 'items'"):
        gather_options("configs/items.yaml", {})
    (tmp_path / "words").write_text("window: 77")
    assert gather_options("words", {}).given() == {"window": 77}
