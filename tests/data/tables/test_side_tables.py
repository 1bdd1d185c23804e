"""Features, lists of keys and labels, as programs save them."""

import pandas as pd
import pyarrow as pa
import pytest

import raysgns
from raysgns import Config, ConfigError, InputError
from raysgns.data.features import check_values_repeat, facts_of_files, facts_of_frame
from raysgns.data.key_lists import read_keys
from raysgns.files.file import File
from raysgns.files.location import Location
from tests.support import topic_table, train

BRANDS = {("17", "brand", "acme"), ("4", "brand", "apex")}
TABLES = {
    "pandas": ",item,brand\n0,17,acme\n1,4,apex\n",
    "pandas, filtered": ",item,brand\n9,17,acme\n2,4,apex\n",
    "pandas, twice": ",Unnamed: 0,item,brand\n0,0,17,acme\n1,1,4,apex\n",
    "floats": "item,brand\n17.0,acme\n4.0,apex\n",
    "R": '"","item","brand"\n"1",17,"acme"\n"2",4,"apex"\n',
    "R's write.table": '"item","brand"\n"1",17,"acme"\n"2",4,"apex"\n',
    "a spreadsheet": "sep=;\nitem;brand;\n17;acme;\n4;apex;\n",
}


def facts(path, content, **options):
    path.write_text(content)
    read = facts_of_files([File.at(Location.of(path))], Config(**options), path.name)
    return {tuple(fact.values()) for fact in read.drop_null().to_pylist()}


@pytest.mark.parametrize("saver", TABLES)
def test_the_first_named_column_holds_the_keys(tmp_path, saver):
    path = tmp_path / "a.csv"
    assert facts(path, TABLES[saver]) == BRANDS
    assert read_keys(str(path), pa.int64(), Config()).to_pylist() == [17, 4]
    assert read_keys(str(path), pa.large_string(), Config()).to_pylist()[-2:] == ["17", "4"]
    if saver != "a spreadsheet":
        read = facts_of_frame(pd.read_csv(path), Config()).drop_null().to_pylist()
        assert {tuple(fact.values()) for fact in read} == BRANDS


def test_an_index_with_no_name_holds_the_keys_if_nothing_else_can(tmp_path):
    assert facts(tmp_path / "a.csv", ",brand\n17,acme\n4,apex\n") == BRANDS
    assert facts(tmp_path / "a.csv", ",brand,size\nhat,acme,\n") == {("hat", "brand", "acme")}


def test_a_column_with_the_name_of_the_items_holds_the_keys(tmp_path):
    log = {"group_by": "user", "column": "item"}
    assert facts(tmp_path / "a.csv", "brand,Item\nacme,17\napex,4\n", **log) == BRANDS
    assert facts(tmp_path / "a.csv", "index,item,brand\n0,hat,acme\n", **log) == {("hat", "brand", "acme")}
    assert facts(tmp_path / "a.csv", "id,item\n17,hat\n", **log) == {("17", "item", "hat")}


def test_missing_and_whole_values(tmp_path):
    found = facts(tmp_path / "a.csv", "item,size,artist\n1,3.0,nan\n2,NA,\\N\n3,3,abba\n")
    assert found == {("1", "size", "3"), ("3", "size", "3"), ("1", "artist", "nan"), ("3", "artist", "abba")}


MOVIES = '1::Toy Story::Comedy|Family\n2::"Great" Cats::Comedy\n3::Heat::Crime\n'
GENRES = {("1", "genres", "Comedy"), ("1", "genres", "Family"), ("2", "genres", "Comedy"), ("3", "genres", "Crime")}


def test_features_with_options_of_their_own(tmp_path):
    path = tmp_path / "movies.dat"
    log = {"group_by": "user", "columns": "user,item,time", "delimiter": "::"}
    with pytest.raises(InputError, match=r"Set delimiter to '::'.*features_options"):
        facts(path, MOVIES)
    with pytest.raises(InputError, match=r"starts with the key '1'.*Set columns"):
        facts(path, MOVIES, **log)
    assert facts(path, MOVIES, **log, list_separator="|", features_options={"columns": "item,,genres"}) == GENRES
    own = {"delimiter": "::", "columns": ["item", "title", "genres"], "column": "genres", "list_separator": "|"}
    assert facts(path, MOVIES, features_options=own) == GENRES
    assert (
        facts(tmp_path / "a.csv", "brand,item\nacme,17\napex,4\n", **log, features_options={"id_column": "item"})
        == BRANDS
    )
    for wrong in ({"window": 3}, {"delimiter": '"'}):
        with pytest.raises(ConfigError, match="features_options must be"):
            Config(features_options=wrong)


def test_a_column_whose_values_never_repeat_is_named():
    table = pa.table({"item": range(40), "brand": ["a", "b"] * 20, "title": [f"red shoe {size}" for size in range(40)]})
    with pytest.raises(InputError, match=r"column 'title' .* almost never repeat.*list_separator"):
        train([[1, 2]] * 9, features=table)
    for remedy in ({"list_separator": " "}, {"features_options": {"column": ["brand"]}}):
        config = Config(**remedy)
        found = facts_of_frame(table, config)
        check_values_repeat(found, config)
        assert ("shoe" in found["value"].to_pylist()) == ("list_separator" in remedy)


def test_labels_whose_ids_became_floats(tmp_path):
    frame = topic_table(60).to_pandas().assign(id=range(60))
    model = train(frame, objective="spherical", id_column="id", epochs=1)
    frame.to_parquet(tmp_path / "clean.parquet")
    frame.astype({"id": float}).to_csv(tmp_path / "saved.csv")
    clean, saved = (raysgns.evaluate(model, labels=tmp_path / name) for name in ("clean.parquet", "saved.csv"))
    assert saved == clean
