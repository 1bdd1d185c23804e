"""Which tokenizer a run gets, and that its model keeps it."""

import json
import logging
import shutil
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
import tokenizers
from icu4py.breakers import WordBreaker

import raysgns
from raysgns import ConfigError, InputError
from raysgns.data.text.sample import choose_tokenizer
from tests.support import Crash, counts, fingerprint, topic_table, train, update

PROSE = ["The House stood empty, and nobody came.", "“Isn't the house mine?” she asked. It was 3.5 miles away."]
WORDS = "the house stood empty and nobody came isn't the house mine she asked it was 3.5 miles away"
CHINESE = ["我们今天去北京大学参观，然后吃了包子。", "他在大学里学习中文，我们是朋友。"]
THAI = ["ภาษาไทยเป็นภาษาที่มีระดับเสียงของคำแน่นอน เช่นเดียวกับภาษาจีน", "วันนี้อากาศดีมากเราไปเที่ยวทะเลกัน"]
CLEAN = " ".join(["the house stood empty and nobody came"] * 14)


def saved(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize(
    "texts",
    [
        PROSE,
        ["all in lower case, but punctuated. so it is raw"],
        ["« Où vas-tu ? » dit-elle. Il répondit : « Chez moi, à Paris ! »"],
        ["यह एक वाक्य है। यह दूसरा वाक्य है।"],
        ["هذه جملة، وهذه أخرى؟"],
        ["한국어 문장입니다. 또 다른 문장입니다."],
        CHINESE,
        ["你好世界", "今天天气很好"],
        ["東京都に住んでいる学生は、本を買いました。"],
        THAI,
    ],
)
def test_raw_prose_gets_words(texts):
    assert choose_tokenizer(texts) == "words"


@pytest.mark.parametrize(
    "texts",
    [
        [CLEAN, "a name such as 東京"],
        ["Mr. Brown , who is n't in the U.S. , left .", "The House stood empty ."],
        ["SKU-12.a new_york SKU-13.b Apple_Inc. user:17 a/b"],
        ["duck|NOUN swims|VERB"],
        ["Upper and lower Case with no punctuation"],
        ["我们 今天 去 北京 大学 参观 ， 然后 吃 了 包子 。"],
        ["ภาษา ไทย เป็น ภาษา ที่ มี ระดับ เสียง"],
        ["17 4 -3 2.5"],
    ],
)
def test_tokenised_text_and_codes_stay(texts):
    assert choose_tokenizer(texts) == "whitespace"


@pytest.mark.parametrize(
    ("texts", "finding"),
    [
        ([f"{CLEAN} again."], "only 1.0% of its words .* 'again.'"),
        (["Ship SKU-12.a and SKU-13.b today, please."], "codes such as 'SKU-12.a'"),
        (["milk,green tea,bread"], "'milk,green'.*list_separator"),
        (["milk, green tea, bread"], "'milk, green tea, bread'.*list_separator"),
        ([CHINESE[0], *["我们 今天 去 北京 大学 参观 然后 吃 了 包子"] * 2], "some has none"),
    ],
)
def test_a_sample_that_does_not_show_asks(texts, finding):
    with pytest.raises(InputError, match=f"{finding}.*Set tokenizer to words .* or to whitespace"):
        choose_tokenizer(texts)


@pytest.mark.parametrize("kind", ["file", "table", "stream", "incremental"])
def test_the_first_run_says_which_and_updates_keep_it(tmp_path, caplog, kind):
    data = {"table": pa.table({"text": PROSE}), "stream": iter([""] * 4 + PROSE)}.get(kind)
    options = {"incremental": True, "batch_tokens": 2} if kind in ("stream", "incremental") else {}
    with caplog.at_level(logging.INFO, "raysgns"):
        model = train(data or saved(tmp_path / "a.txt", PROSE), tmp_path / "m", **options)
    assert caplog.text.count("the tokenizer is words") == 1
    assert counts(model) == Counter(WORDS.split())
    assert model.config.tokenizer == model.report.options["tokenizer"] == "words"

    assert counts(update(tmp_path / "m", saved(tmp_path / "b.txt", ["HOUSE House"])))["house"] == 4
    with pytest.raises(ConfigError, match="cannot change tokenizer: the model has 'words'"):
        update(tmp_path / "m", saved(tmp_path / "c.txt", ["a b"]), tokenizer="whitespace")


def test_files_with_no_rows_do_not_hide_the_text(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(12):
        saved(tmp_path / "in" / f"{number:02}.txt", PROSE if number == 10 else [""] * (number + 1))
    assert counts(train(tmp_path / "in")) == Counter(WORDS.split())


def test_a_resumed_run_has_the_tokenizer_that_it_began_with(tmp_path):
    def crash(progress):
        if progress.round == 2:
            raise Crash

    text = saved(tmp_path / "a.txt", PROSE)
    with pytest.raises(Crash):
        train(text, tmp_path / "m", epochs=3, checkpoint_seconds=0, on_round=crash)
    assert raysgns.load(tmp_path / "m", checkpoint=True).tokenize("A House.") == ["a", "house"]
    assert fingerprint(raysgns.resume(tmp_path / "m")) == fingerprint(train(text, epochs=3))


def test_a_model_of_lists_takes_a_tokenizer_when_it_first_reads_text(tmp_path):
    assert train([["the", "house"]], tmp_path).config.tokenizer is None
    with pytest.raises(InputError, match="trained on lists of tokens, and this input is raw prose"):
        update(tmp_path, iter(PROSE))
    assert counts(update(tmp_path, iter(PROSE), tokenizer="words"))["house"] == 3


def test_a_model_of_format_two_keeps_its_words(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "storage/models/format-2-tokenizer", tmp_path / "m")
    assert raysgns.load(folder).tokenize("Don't pay 3.5") == ["don", "t", "pay", "3", "5"]
    before = counts(raysgns.load(folder))
    for night in (1, 2):  # the second finds the model in today's format
        text = saved(tmp_path / f"{night}.txt", ["Don't pay", "", f"pay {night}.5"])
        model = raysgns.refresh(folder, text, tokenizer="words", use_ray=False, replay=0)
        assert (counts(model)["don"], "don't" in model.wv) == (before["don"] + night, False)
    assert model.dv.index_to_key == list(range(6))  # nor does a blank line begin to take up a position


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("lines", [CHINESE, THAI], ids=["Chinese", "Thai"])
def test_text_without_spaces_gets_the_words_of_icu(tmp_path, lines, workers):
    model = train(saved(tmp_path / "a.txt", lines * 20), num_workers=workers)
    assert counts(model) == Counter(
        word for line in lines * 20 for word in WordBreaker(line, "") if word not in " ，。"
    )


@pytest.mark.parametrize("kind", ["file", "stream"])
def test_a_mini_batch_of_such_text_has_about_the_tokens_asked_for(tmp_path, kind):
    lines = ["".join(CHINESE)] * 100
    batches = set()
    data = saved(tmp_path / "a.txt", lines) if kind == "file" else iter(lines)
    model = train(data, incremental=True, batch_tokens=400, on_round=lambda progress: batches.add(progress.batch))
    assert model.report.tokens_read / len(batches) == pytest.approx(400, rel=0.4)


def test_without_the_extra_it_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "icu4py.breakers", None)
    with pytest.raises(ConfigError, match=r"pip install 'raysgns\[text\]'"):
        train(saved(tmp_path / "a.txt", CHINESE), tmp_path / "m")


@pytest.mark.parametrize("objective", ["sgns", "spherical"])
@pytest.mark.parametrize("each", [1, 3])
def test_lists_of_sentences_are_said_to_need_splitting(objective, each):
    sentences = topic_table(30, length=9)["text"].to_pylist()
    with pytest.raises(InputError, match=r"whole sentences.*need splitting"):
        train([sentences[start : start + each] for start in range(0, 30, each)], objective=objective)


def test_lists_of_titles_are_trained(caplog):
    assert len(train([["RED WOOLLY HOTTIE HEART", "SET OF 3 CAKE TINS"]] * 5).wv) == 2
    assert "sentences" not in caplog.text


@pytest.fixture
def word_pieces(tmp_path):
    pieces = ["[UNK]", "[CLS]", "[SEP]", "the", "house", "##s", "stood", "empty", "."]
    built = tokenizers.Tokenizer(tokenizers.models.WordPiece({piece: number for number, piece in enumerate(pieces)}))
    built.normalizer = tokenizers.normalizers.Lowercase()
    built.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    built.post_processor = tokenizers.processors.TemplateProcessing([{"ids": [1]}, {"seq": "A"}, {"ids": [2]}])
    built.padding = tokenizers.Padding(length=16)
    built.truncation = tokenizers.Truncation(max_length=4)
    built.save(str(tmp_path / "pieces.json"))
    return tmp_path / "pieces.json"


PIECES = ["the", "house", "##s", "stood", "[UNK]", "."]


def test_a_hugging_face_tokenizer_is_stored_in_the_model(tmp_path, word_pieces):
    folder = tmp_path / "m"
    model = train(iter(["The Houses stood there."]), folder, tokenizer=word_pieces, objective="spherical")
    assert counts(model) == Counter(PIECES)
    moved = word_pieces.rename(tmp_path / "moved.json")

    raysgns.remove(folder, ["."])
    for given in ({}, {"tokenizer": word_pieces}, {"tokenizer": moved}):
        model = update(folder, iter(["the HOUSES"]), **given)
    assert counts(model)["##s"] == 4
    assert model.tokenize("The Houses stood there.") == PIECES
    assert (model.infer(["The Houses"]) == model.infer([["the", "house", "##s"]])).all()
    assert [model.wv.spell(key) for key in ("House", "Houses", "zebra")] == ["house", "Houses", "zebra"]

    other = tmp_path / "other.json"
    other.write_text(json.dumps(json.loads(moved.read_text()) | {"normalizer": None}))
    with pytest.raises(ConfigError, match="cannot change tokenizer"):
        update(folder, iter(["the HOUSES"]), tokenizer=other)


def test_a_hugging_face_tokenizer_runs_on_workers(tmp_path, word_pieces, local_ray):
    text = saved(tmp_path / "a.txt", ["The Houses stood there."] * 40)
    assert counts(train(text, tokenizer=word_pieces, use_ray=True, num_workers=2)) == Counter(PIECES * 40)


@pytest.mark.parametrize(
    ("name", "message"),
    [("word", "'whitespace', 'words' or the path"), ("absent.json", "absent.json"), ("a.json", "not a Hugging Face")],
)
def test_a_wrong_tokenizer_is_named(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "a.json", ['{"tokenizer_class": "BertTokenizer"}'])
    with pytest.raises(ConfigError, match=message):
        train(iter(PROSE), tokenizer=name)
