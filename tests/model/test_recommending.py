"""recommend, its tables, and the allow and exclude that it shares with most_similar."""

import codecs
import logging
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from gensim.models.fasttext import load_facebook_model

import raysgns
from raysgns.cli import program
from raysgns.model.recommending import recommender
from tests import reference
from tests.support import aisle_sessions, train, update, write_parquet


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    train(aisle_sessions(), path := tmp_path_factory.mktemp("shop") / "model", ns_exponent=0.5, epochs=5)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return raysgns.load(folder)


def keys_of(scored):
    return [key for key, _ in scored]


def assert_same(found, expected):
    assert keys_of(found) == keys_of(expected)
    assert dict(found) == pytest.approx(dict(expected), abs=1e-4)


def printed(*arguments):
    result = CliRunner().invoke(program, list(map(str, arguments)))
    assert result.exit_code == 0, (result.output, result.exception)
    return [(int(key), float(score)) for key, score in (line.split("\t") for line in result.stdout.splitlines())]


HISTORIES = [[101], [205, 101], [101, 999, 205], [301, 301, 402], list(range(100, 115)), [], [999]]


@pytest.mark.parametrize("history", HISTORIES)
def test_a_history_is_scored_by_the_formula(model, history):
    assert_same(model.recommend(history, topn=1_000), reference.recommend(model, history))


def test_many_histories_get_what_each_would_alone(model, monkeypatch):
    monkeypatch.setattr(recommender, "SCORES_AT_ONCE", 2 * len(model.wv))
    for histories in (HISTORIES, pa.array(HISTORIES), map(np.array, HISTORIES)):
        for found, history in zip(model.recommend(histories=histories), HISTORIES, strict=True):
            assert_same(found, model.recommend(history))
    assert model.recommend(histories=[]) == []


def test_an_item_brings_the_popular_items_of_its_aisle(model):
    best = keys_of(model.recommend([310], topn=5))
    assert {key // 100 for key in best} == {3}
    assert np.mean([key % 100 for key in best]) < 5


def test_a_history_of_two_aisles_gets_items_of_both(model):
    assert {key // 100 for key in keys_of(model.recommend([110, 310], topn=20))} == {1, 3}


def test_a_lower_backward_weight_prefers_what_comes_next():
    rows = [[first, first + 1, first + 2] for first in range(0, 60, 3)] * 100
    scores = dict(train(rows, backward_weight=0.25, epochs=20, ns_exponent=1).recommend([31]))
    assert scores[32] - scores[30] == pytest.approx(np.log(4), abs=0.2)


def test_an_empty_history_gets_the_most_popular_whatever_the_exponent():
    model = train([["a", "b", "a", "c", "a", "b"]], ns_exponent=-0.5)
    assert keys_of(model.recommend([])) == keys_of(model.recommend(["z"])) == ["a", "b", "c"]
    assert keys_of(model.recommend([], exclude="a", topn=1)) == ["b"]


@pytest.mark.parametrize("kind", [list, set, np.array, pa.array, iter])
@pytest.mark.parametrize("query", ["recommend", "most_similar"])
def test_allow_and_exclude_only_filter(model, query, kind):
    ask = model.recommend if query == "recommend" else model.wv.most_similar
    allow, exclude, every = [101, 102, 205, 103, 999, 304, 102], [103, 104, 998], ask([101, 206], topn=1_000)
    assert_same(ask([101, 206], allow=kind(allow)), [pair for pair in every if pair[0] in allow])
    assert_same(ask([101, 206], exclude=kind(exclude)), [pair for pair in every if pair[0] not in exclude][:10])
    both = ask([101, 206], topn=2, allow=kind(allow), exclude=kind(exclude))
    assert_same(both, [pair for pair in every if pair[0] in (102, 205, 304)][:2])
    assert ask([101], allow=[]) == ask([101], allow=[101]) == ask([101], topn=0) == []


def test_allow_goes_with_restrict_vocab_and_with_queries(model):
    first, last = model.wv.index_to_key[0], model.wv.index_to_key[-1]
    assert keys_of(model.wv.most_similar(110, restrict_vocab=5, allow=[first, last])) == [first]
    assert list(map(keys_of, model.wv.most_similar(queries=[110, 111], allow=[110, 111]))) == [[111], [110]]


def test_mistakes_are_named(model, caplog):
    for call, message in [
        (lambda: model.recommend(), "one history"),
        (lambda: model.recommend([1], histories=[[1]]), "one history"),
        (lambda: model.recommend([[101], [102]]), "give them as histories"),
        (lambda: model.recommend(histories=[101, 102]), "101 is not"),
        (lambda: model.recommend([101], topn=-1), "topn"),
        (lambda: model.recommend([101], repeats="false"), "True or False"),
        (lambda: model.recommend([101], popularity="0.5"), "popularity must be a number"),
        (lambda: model.wv.most_similar(101, topn=None, allow=[102]), "give topn a number"),
    ]:
        with pytest.raises(raysgns.RaysgnsError, match=message):
            call()
    with caplog.at_level(logging.WARNING, "raysgns"):
        assert model.recommend(["tea"]) == model.recommend([])
    assert "Its keys are integers" in caplog.text


@pytest.mark.parametrize("form", [str, float, np.float32, Decimal, "{}.0".format])
def test_whole_numbers_are_keys_in_any_form(model, form):
    best, second = (key for key, _ in model.recommend([101, 102], topn=2))
    assert model.recommend([form(101), None, float("nan"), form(102)]) == model.recommend([101, 102])
    assert model.recommend([101, 102], exclude=[form(best)])[0][0] == second
    assert [key for key, _ in model.wv.most_similar(101, allow=[form(best), form(second)], exclude=form(best))] == [
        second
    ]


def test_numbers_find_keys_that_are_strings_and_a_float_that_has_lost_digits_is_refused():
    model = train([["1", "2", "3"]] * 5)
    assert model.recommend([1.0], exclude=[2]) == model.recommend(["1"], exclude=["2"]) != model.recommend(["1"])
    with pytest.raises(raysgns.InputError, match="too large to hold every digit"):
        model.recommend([2.0**60])


def test_each_history_may_have_its_own_allow_and_exclude(model):
    histories = [[101], [201, 202], {301: 1}]
    excluded = [[102, 103], [], [300]]
    allowed = [range(100, 110), None, [300, 302]]
    found = model.recommend(histories=histories, allow=allowed, exclude=excluded)
    for scored, history, allow, exclude in zip(found, histories, allowed, excluded, strict=True):
        assert dict(scored) == pytest.approx(dict(model.recommend(history, allow=allow, exclude=exclude)), abs=1e-5)
    similar = model.wv.most_similar(queries=[101, 201], allow=[102, 202], exclude=[[102], [202]])
    assert [[key for key, _ in scored] for scored in similar] == [[202], [102]]
    with pytest.raises(raysgns.InputError, match="for each of the 3 queries"):
        model.recommend(histories=histories, exclude=excluded[:2])


@pytest.mark.parametrize("kind", [list, np.array, pa.array, lambda keys: list(map(str, keys))])
@pytest.mark.parametrize("query", ["recommend", "most_similar"])
def test_long_filters_filter_as_short_ones_do(model, query, kind):
    ask = model.recommend if query == "recommend" else model.wv.most_similar
    every = ask([101, 206], topn=1_000)
    even = kind(list(range(0, 30_000, 2)))
    assert_same(ask([101, 206], allow=even), [pair for pair in every if pair[0] % 2 == 0][:10])
    assert_same(ask([101, 206], exclude=even), [pair for pair in every if pair[0] % 2][:10])


def test_a_long_list_that_has_changed_is_read_again(model):
    in_stock = list(range(5_000))
    best = model.recommend([101], allow=in_stock)[0][0]
    in_stock[best] = -1
    assert best not in dict(model.recommend([101], allow=in_stock))


def test_many_excluded_keys_are_left_out_of_what_is_allowed(model, monkeypatch):
    asked = {"histories": [[101], [201, 202], []], "allow": range(100, 300), "exclude": [[100, 102], [200], [100, 200]]}
    expected = model.recommend(**asked), model.recommend([101], exclude=[100, 102])
    monkeypatch.setattr("raysgns.model.keys._MOST_LEFT_OUT", 1)
    assert (model.recommend(**asked), model.recommend([101], exclude=[100, 102])) == expected


def test_an_exclude_is_heeded_or_refused_whatever_its_form(model):
    best = model.recommend([101])[0][0]
    column = pa.array([best, None])
    for exclude in [list(column), column.to_pandas(), [str(best).encode()], np.array(best), {best: "sold out"}]:
        assert best not in dict(model.recommend([101], exclude=exclude))
    for exclude in [f"{best},7", [7, "sock"], pa.table({"item": column}).to_pandas(), {7: [best]}, [7, [best]]]:
        with pytest.raises(raysgns.InputError):
            model.recommend([101], exclude=exclude)


@pytest.mark.parametrize("history", [[110], [110, 111], {110: 1, 111: 0}])
def test_popularity_multiplies_the_counts_part_of_a_score(model, history):
    counts = dict(zip(model.wv, model.wv.counts, strict=True))
    usual = dict(model.recommend(history, topn=1_000))
    for popularity in (0, 0.5, -1):
        expected = {key: score + (popularity - 1) * 0.5 * np.log(counts[key]) for key, score in usual.items()}
        assert dict(model.recommend(history, topn=1_000, popularity=popularity)) == pytest.approx(expected, abs=1e-4)


def test_repeats_rank_a_historys_own_keys_by_how_often_they_came_and_keep_to_the_filters(model):
    history = [118, 119, 119, 119, 119, 119, 119, 117]
    found = model.recommend(history, topn=1_000, repeats=True)
    assert keys_of(found)[0] == 119 == model.recommend({118: 1, 119: 9}, repeats=True)[0][0]
    assert [pair for pair in found if pair[0] not in history] == model.recommend(history, topn=1_000)
    assert len(found) == len(model.wv)
    assert_same(model.recommend(history, repeats=True, exclude=[119]), found[1:11])
    assert_same(model.recommend(history, repeats=True, allow=[118, 200]), [p for p in found if p[0] in (118, 200)])
    assert model.recommend([], repeats=True) == model.recommend([])


def test_weights_take_the_place_of_the_fading(model):
    weights = {key: 1 + key % 7 for key in range(100, 115)} | {201: 30.0, 202: 0, 999: 5}
    alone = {key: dict(model.recommend([key], topn=200)) for key in weights if key in model.wv}
    total = sum(weights[key] for key in alone)
    for item, score in model.recommend(weights, topn=200):
        odds = sum(weights[key] / total * np.exp(0.6 * scores[item]) for key, scores in alone.items())
        assert score == pytest.approx(np.log(odds) / 0.6, abs=1e-4)
    assert [model.recommend({101: weight, 201: 1})[0][0] // 100 for weight in (100, 0.01)] == [1, 2]
    assert model.recommend({}) == model.recommend([])
    with pytest.raises(raysgns.InputError, match="weight of 101"):
        model.recommend({101: -1})


def test_the_inner_product_of_the_exported_tables_is_the_score(model, tmp_path):
    for name in ("queries", "candidates"):
        model.export(tmp_path / name, table=name)
    queries, candidates = (pq.read_table(tmp_path / name).to_pydict() for name in ("queries", "candidates"))
    products = np.array(candidates["vector"]) @ queries["vector"][queries["key"].index(205)]
    expected = {key: score for key, score in zip(candidates["key"], products, strict=True) if key != 205}
    assert dict(model.recommend([205], topn=1_000)) == pytest.approx(expected, abs=1e-5)


def test_the_candidates_can_be_written_for_fasttext(model, tmp_path):
    model.export(tmp_path / "out.bin", "fasttext", table="candidates")
    loaded = load_facebook_model(str(tmp_path / "out.bin"))
    assert np.array_equal(loaded.wv["205"], model.table("candidates")[205])


@pytest.mark.parametrize("objective", ["cbow", "spherical"])
def test_the_other_objectives_recommend_too(objective):
    model = train(aisle_sessions(), objective=objective, epochs=5)
    assert {key // 100 for key in keys_of(model.recommend([310, 312], topn=5))} == {3}


def test_the_command_prints_what_the_method_returns(folder, model):
    found = printed("recommend", folder, 101, 999, 205, "--topn", 3, "--exclude", 200, "--exclude", 201)
    assert_same(found, model.recommend([101, 205], topn=3, exclude=[200, 201]))
    assert_same(printed("recommend", folder), model.recommend([]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("allow", b"102\n205\n"),
        ("allow.txt", codecs.BOM_UTF8 + b"102\r\n\r\n 205 \r\n999"),
        ("titled.txt", b"item\n102\n205\n"),
        ("allow.csv", b"102\n205\n"),
        ("stock.csv", b'item,title\n102,"a, b"\n205,c\n'),
        ("padded.csv", b"item , n\n102 , 1\n205 , 2\n"),
        ("stock.jsonl", b'{"item": 102, "n": 1}\n{"item": 205, "n": 2}\n'),
        ("stock.parquet", {"item": [102, None, 205], "n": [1, 2, 3]}),
    ],
)
def test_a_file_of_allowed_keys_is_read_as_people_save_it(folder, tmp_path, name, content):
    path = tmp_path / name
    write_parquet(path, content) if isinstance(content, dict) else path.write_bytes(content)
    for command in ("recommend", "similar"):
        assert keys_of(printed(command, folder, 101, "--allow", path)) == [102, 205]


def test_a_line_that_is_no_key_is_refused_and_an_empty_file_allows_nothing(folder, tmp_path):
    (path := tmp_path / "allow.txt").write_text("102\nsock\n")
    result = CliRunner().invoke(program, ["recommend", str(folder), "101", "--allow", str(path)])
    assert (result.exit_code, "sock" in result.stderr) == (2, True)
    path.write_text("")
    assert printed("recommend", folder, 101, "--allow", path) == []


@pytest.mark.parametrize("command", ["recommend", "similar"])
def test_a_file_that_allows_no_known_key_is_pointed_out(command, tmp_path):
    train([["hat", "scarf"]], tmp_path / "model")
    (path := tmp_path / "stock.csv").write_text("item;left\nhat;3\n")
    arguments = [command, str(tmp_path / "model"), "scarf", "--allow", str(path)]
    result = CliRunner().invoke(program, arguments)
    assert (result.stdout, "'hat;3'" in result.stderr) == ("", True)
    result = CliRunner().invoke(program, [*arguments, "--delimiter", ";"])
    assert (result.stdout.split()[0], result.stderr) == ("hat", "")


def test_an_allowed_key_may_hold_spaces(tmp_path):
    train([["red hat", "scarf", "007"]], tmp_path / "model")
    (tmp_path / "allow.txt").write_text("red hat\n7\n")
    arguments = ["recommend", str(tmp_path / "model"), "scarf", "--allow", str(tmp_path / "allow.txt")]
    assert [line.split("\t")[0] for line in CliRunner().invoke(program, arguments).stdout.splitlines()] == ["red hat"]


def described(*new):
    keys = [*(100 * aisle + number for aisle in range(1, 7) for number in range(20)), *new]
    return pa.table({"item": keys, "aisle": [key // 100 for key in keys]})


def test_an_item_that_nobody_has_clicked_is_recommended_by_its_features(tmp_path):
    model = train(aisle_sessions(), tmp_path, features=described(250, 350, 950), epochs=5)
    assert model.table("queries").index_to_key == model.table("candidates").index_to_key == [*model.wv, 250, 350]
    for aisle in range(1, 7):
        new = {key for key in keys_of(model.recommend([100 * aisle + 3])) if key not in model.wv}
        assert new == {100 * aisle + 50} & {250, 350}
    assert {key // 100 for key in keys_of(model.recommend([350]))} == {3}
    assert keys_of(model.recommend([], topn=1_000))[-2:] == [250, 350]
    assert raysgns.evaluate(model, sequences=[[203, 250]])["sequences"]["rankings"]["model"]["hit_rate"] == 1
    raysgns.remove(tmp_path, [250, 201])
    model = update(tmp_path, aisle_sessions(50), features=described(250, 350, 450))
    assert {key for key in model.table("candidates") if key not in model.wv} == {350, 450}


def test_new_items_do_not_crowd_out_the_trained_ones():
    model = train(aisle_sessions(), features=described(*(key for key in range(100, 700) if key % 100 >= 20)), epochs=5)
    lists = model.recommend(histories=aisle_sessions(300, seed=1))
    assert np.mean([key not in model.wv for best in lists for key in keys_of(best)]) < 0.5
