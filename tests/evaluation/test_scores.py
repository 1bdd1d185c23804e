"""Scores against gensim, scikit-learn and brute force, and test files as people save them."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from gensim.models import KeyedVectors as GensimVectors
from sklearn import metrics, neighbors

import raysgns
from raysgns.cli import program
from raysgns.evaluation import documents
from raysgns.evaluation.labels import Labels
from raysgns.evaluation.words.analogy_file import Analogy, read_analogies
from raysgns.evaluation.words.pair_file import RatedPairs, read_pairs
from raysgns.files.location import Location
from raysgns.model.search import index
from tests.support import topic_table, train, update, write_parquet


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that even these tables are scored in several blocks."""
    monkeypatch.setattr(index, "_COMBINED_TILE_KEYS", 37)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model in which many words have a rarer twin in capitals."""
    texts = topic_table()["text"].to_pylist()
    path = tmp_path_factory.mktemp("evaluate") / "model"
    train([text.split() for text in texts + [text.upper() for text in texts[:60]]], path)
    return path


@pytest.fixture(scope="module")
def spherical(corpus):
    return train(corpus, objective="spherical", id_column="id", epochs=8)


def in_gensim(table):
    vectors = GensimVectors(table.vectors.shape[1])
    vectors.add_vectors(table.index_to_key, np.array(table.vectors))
    return vectors


def saved(tmp_path, content, name="test.txt"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def analogy_file(tmp_path, questions):
    lines = [" ".join(words) for words in questions]
    return saved(tmp_path, "\n".join([": first", *lines[:100], ": second", *lines[100:]]))


@pytest.mark.parametrize("table", ["words", "sum"])
@pytest.mark.parametrize(("restrict_vocab", "case_sensitive"), [(300_000, False), (120, False), (300_000, True)])
def test_similarity_agrees_with_gensim(folder, tmp_path, table, restrict_vocab, case_sensitive):
    keyed, random = raysgns.load(folder).table(table), np.random.default_rng(0)
    words = [*keyed.index_to_key, "unknown", "T0w0"]
    pairs = [(a, b) for a, b in random.choice(words, (600, 2)) if a.upper() != b.upper()]
    path = saved(tmp_path, "".join(f"{a}\t{b}\t{random.integers(5) + 3 * (a[1] == b[1])}\n" for a, b in pairs))
    options = {"table": table, "restrict_vocab": restrict_vocab, "case_sensitive": case_sensitive}

    (ours,) = raysgns.evaluate(folder, pairs=path, **options)["pairs"]

    _, spearman, unknown = in_gensim(keyed).evaluate_word_pairs(
        str(path), restrict_vocab=restrict_vocab, case_insensitive=not case_sensitive
    )
    assert ours["spearman"] == pytest.approx(spearman.statistic, abs=1e-4)
    assert ours["coverage"] == pytest.approx(1 - unknown / 100)
    assert ours["covered"] < ours["total"] == len(pairs)


@pytest.mark.parametrize("restrict_vocab", [300_000, 150])
def test_3cosadd_agrees_with_gensim(folder, tmp_path, restrict_vocab):
    theirs, random = in_gensim(raysgns.load(folder).wv), np.random.default_rng(0)
    questions = [["t0w0", "t0w1", "t0w2", "unknown"]]
    for a, b, c in random.choice(theirs.index_to_key[:170], (300, 3)):
        questions.append([a, b, c, theirs.most_similar([b, c], [a])[random.integers(2)][0]])
    path = analogy_file(tmp_path, questions)

    (ours,) = raysgns.evaluate(folder, analogies=[path], restrict_vocab=restrict_vocab)["analogies"]

    accuracy, sections = theirs.evaluate_word_analogies(str(path), restrict_vocab=restrict_vocab)
    assert 0.2 < ours["3cosadd"] == pytest.approx(accuracy)
    for section in sections[:-1]:
        found = ours["sections"][section["section"]]
        assert found["covered"] == len(section["correct"]) + len(section["incorrect"])
        assert found["3cosadd"] == pytest.approx(len(section["correct"]) / found["covered"])
    assert ours["covered"] < ours["total"] == 301


@pytest.mark.filterwarnings("ignore:Call to deprecated")  # within gensim
def test_3cosmul_gives_the_answers_of_gensim(folder, tmp_path):
    theirs = in_gensim(raysgns.load(folder).wv)
    triples = np.random.default_rng(0).choice(theirs.index_to_key, (300, 3))
    path = analogy_file(tmp_path, [[a, b, c, theirs.most_similar_cosmul([b, c], [a])[0][0]] for a, b, c in triples])
    (ours,) = raysgns.evaluate(folder, analogies=path, case_sensitive=True)["analogies"]
    assert ours["3cosadd"] < 0.99 < ours["3cosmul"]


PAIR_FILES = {
    "spaces": "sun moon 7.5\ncat dog 10\nup  pizza 0.25",
    "header": "Word 1\tWord 2\tHuman (mean)\r\nsun\tmoon\t7.5\r\ncat\tdog\t10\r\nup\tpizza\t0.25\r\n",
    "many columns": "word1,word2,POS,conc,SimLex999\nsun,moon,N,1,7.5\ncat,dog,N,2,10\nup,pizza,A,3,.25",
    "raters": "Word 1,Word 2,Human (mean),1,2\nsun,moon,7.5,7,8\ncat,dog,10,10,10\nup,pizza,0.25,0,0.5",
    "spreadsheet": "\ufeffMy ratings;;\n;;\nWORD1;WORD2;SCORE\nsun;moon;7,5\n;;\ncat;dog;10\nup;pizza;0,25\n;;\n",
    "quoted": '"sun","moon","7,5"\r"cat", "dog", "10"\r"up","pizza","0,25"',
    "comments": "# From a survey\n# a\tb\t1\nsun\tmoon\t7.5\n\ncat\tdog\t10\nup\tpizza\t0.25",
    "row numbers": ",word1,word2,similarity\n0,sun,moon,7.5\n1,cat,dog,10\n2,up,pizza,0.25",
    "rating first": "7.5|sun|moon\n1e1|cat|dog\n0.25|up|pizza",
}


@pytest.mark.parametrize("content", PAIR_FILES.values(), ids=PAIR_FILES)
def test_pairs_are_read_in_any_layout(tmp_path, content):
    expected = RatedPairs([("sun", "moon"), ("cat", "dog"), ("up", "pizza")], [7.5, 10, 0.25])
    assert read_pairs(Location.of(saved(tmp_path, content)), "utf-8") == expected


@pytest.mark.parametrize("ends", ["\t\t\t\t", "\t\n\n\n", "\n\t\t\t", "\n\t\n\t"])
def test_lines_of_pairs_may_end_in_a_separator(tmp_path, ends):
    lines = ["Word 1\tWord 2\tHuman (mean)\t1\t2", "a\tb\t6.5\t6\t7", "c\td\t2\t1\t3", "e\tf\t4\t4\t4"]
    (tmp_path / "set1.tab").write_text("".join(f"{line}{end}\n" for line, end in zip(lines, ends, strict=True)))
    expected = RatedPairs([("a", "b"), ("c", "d"), ("e", "f")], [6.5, 2, 4])
    assert read_pairs(Location.of(tmp_path / "set1.tab"), "utf-8") == expected


@pytest.mark.parametrize("layout", ["{2} {0} -- {1}", "{2} {0} vs {1}", "{2} noun {0} {1}"])
def test_a_column_that_holds_no_words_needs_a_header(tmp_path, layout):
    file, lines = tmp_path / "pairs", [layout.format(*pair) for pair in (("cat", "dog", 3.9), ("car", "bus", 2))]
    file.write_text("\n".join(lines))
    with pytest.raises(raysgns.InputError, match=f"{lines[0]}.*word1 and word2.*each of its 4 columns"):
        read_pairs(Location.of(file), "utf-8")
    file.write_text("\n".join([layout.format("word1", "word2", "score"), *lines]))
    assert read_pairs(Location.of(file), "utf-8") == RatedPairs([("cat", "dog"), ("car", "bus")], [3.9, 2])


@pytest.mark.parametrize("header", ["", ",a,b,c,d\n", ",0,1,2,3\n", "id,w,x,y,z\n"])
def test_an_index_beside_analogies_is_named(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}0,athens,greece,oslo,norway\n")
    with pytest.raises(raysgns.InputError, match=r"athens.*has 5.*such as an index"):
        read_analogies(Location.of(tmp_path / "a.csv"), "utf-8")


def test_keys_of_pairs_stay_whole(tmp_path):
    content = 'new york\t#tag\t1\n#tag\t"\t2\ncafé\ta\u2028b\t3\n'
    file = Location.of(saved(tmp_path, gzip.compress(content.encode("utf-16")), "pairs.tsv.gz"))
    assert read_pairs(file, "utf-16").words == [("new york", "#tag"), ("#tag", '"'), ("café", "a\u2028b")]


@pytest.mark.parametrize(
    "content",
    [
        ": royal\nman king woman queen\n: capitals\noslo norway rome italy\n",
        "\ufeffMy analogies\r\n\r\n: royal\r\nman\tking\twoman\tqueen\r\n\r\n: capitals\r\noslo\tnorway\trome\titaly",
        "A,B,C,D\n: royal,,,\nman,king,woman,queen\n,,,\n: capitals,,,\noslo,norway,rome,italy\n",
    ],
)
def test_analogies_are_read_in_any_layout(tmp_path, content):
    assert read_analogies(Location.of(saved(tmp_path, content)), "utf-8") == [
        Analogy("royal", ["man", "king", "woman", "queen"]),
        Analogy("capitals", ["oslo", "norway", "rome", "italy"]),
    ]


def test_a_skipped_title_is_named_and_a_header_is_not(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr("raysgns.evaluation.words.lines.log.warning", lambda text, *values: said.append(text % values))
    read_pairs(Location.of(saved(tmp_path, "My ratings\n" + PAIR_FILES["header"])), "utf-8")
    assert len(said) == 1 and "line 1 ('My ratings')" in said[0]


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("pairs", "a b 1\nc d\ne f 3", "line 2 .* 2 fields"),
        ("pairs", "a b 1\nc d high\ne f 3", "line 2 .* 'high' is not a number"),
        ("pairs", "a,b,n/a\nc,d,2\ne,f,3", "line 1 .* not a number"),
        ("pairs", "a,b,1\n,d,2\ne,f,3", "line 2 .* word is missing"),
        ("pairs", "a;b;1,250\nc;d;900", "line 1 .* decimals or thousands"),
        ("pairs", "a b 1 5\nc d 2 6", "2 columns of numbers"),
        ("pairs", "word1,word2,score\na,b,high\nc,d,2", "line 2 .* not a number"),
        ("pairs", "word1,word2,POS,score\na,,N,1\nc,,V,2", "line 2 .* word is missing"),
        ("pairs", "word1,POS,score\na,N,1\nc,V,2", "hold the words"),
        ("pairs", "", "no rated pair"),
        ("pairs", b"a b 1\ncaf\xe9 b 2", "line 2: .* encoding"),
        ("analogies", ": one\na b c e\na b c", "line 3 .* has 3"),
        ("analogies", "w x y z\n: one\nw x y z", "line 1 .* above the first section"),
        ("analogies", "a b 1\n", "no analogy"),
    ],
)
def test_a_bad_file_is_named_with_line_and_cause(folder, tmp_path, option, content, message):
    with pytest.raises(raysgns.InputError, match=f"test.txt.*{message}"):
        raysgns.evaluate(folder, **{option: saved(tmp_path, content)})


def test_a_cut_off_archive_is_named(folder, tmp_path):
    with pytest.raises(raysgns.InputError, match=r"pairs\.gz is cut off"):
        raysgns.evaluate(folder, pairs=saved(tmp_path, gzip.compress(b"a b 1\n" * 100)[:-10], "pairs.gz"))


def test_agreement_with_planted_clusters_is_that_of_the_formulas():
    """Five tight clusters, which k-means cannot miss, under labels of which some are random."""
    random = np.random.default_rng(0)
    planted = random.integers(5, size=400)
    truth = np.where(random.random(400) < 0.6, planted, random.integers(5, size=400))
    vectors = (np.eye(5)[planted] + random.normal(0, 0.01, (400, 5))) * random.uniform(1, 50, (400, 1))

    scores = documents.score_documents(vectors, Labels(truth, 400, 400))

    def entropy(values):
        shares = np.unique(values, return_counts=True)[1] / len(values)
        return -shares @ np.log(shares)

    apart = entropy(planted) + entropy(truth)
    assert scores["nmi"] == pytest.approx(2 * (apart - entropy(5 * planted + truth)) / apart)
    same_cluster, same_label = ((values[:, None] == values)[np.triu_indices(400, 1)] for values in (planted, truth))
    by_chance, most = same_cluster.mean() * same_label.mean(), (same_cluster.mean() + same_label.mean()) / 2
    assert scores["ari"] == pytest.approx(((same_cluster & same_label).mean() - by_chance) / (most - by_chance))


def test_three_neighbours_vote_and_the_nearest_breaks_a_tie():
    random = np.random.default_rng(0)
    vectors, truth = random.normal(size=(300, 8)), random.integers(6, size=300)

    scores = documents.score_documents(vectors, Labels(truth, 300, 300))

    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    votes = truth[np.argsort(-unit @ unit.T)[:, 1:4]].tolist()
    guesses = np.array([max(three, key=three.count) for three in votes])
    f1 = [2 * np.sum((guesses == k) & (truth == k)) / (np.sum(guesses == k) + np.sum(truth == k)) for k in range(6)]
    assert scores["knn_accuracy"] == pytest.approx(np.mean(guesses == truth))
    assert scores["knn_f1"] == pytest.approx(np.mean(f1))


def test_documents_score_high_on_their_labels_alone(spherical, corpus, tmp_path):
    true = raysgns.evaluate(spherical, labels=corpus)["documents"]
    assert min(true["nmi"], true["ari"], true["knn_f1"]) > 0.8
    assert (true["labels"], true["scored"], true["coverage"]) == (6, 600, 1)

    coins = np.random.default_rng(0).choice(["heads", "tails"], 600, p=[0.7, 0.3])
    ids = [*spherical.dv.index_to_key, "never seen", "doc-0"]
    path = write_parquet(tmp_path / "coins.parquet", {"id": ids[::-1], "Coin": [*coins, "tails", None][::-1]})
    tossed = raysgns.evaluate(spherical, labels=path, label_column="coin")["documents"]
    guesses = neighbors.KNeighborsClassifier(3, metric="cosine").fit(spherical.dv.vectors, coins).predict(None)
    assert tossed["knn_accuracy"] == pytest.approx(metrics.accuracy_score(coins, guesses), abs=0.004)
    assert tossed["knn_f1"] == pytest.approx(metrics.f1_score(coins, guesses, average="macro"), abs=0.004)
    assert tossed["nmi"] < 0.05
    assert (tossed["covered"], tossed["total"]) == (600, 602)


def test_labels_in_csv_score_as_in_parquet(spherical, corpus, tmp_path):
    rows = "".join(f"{row['id']},{row['label']}\r\n" for row in topic_table().to_pylist())
    path = saved(tmp_path, "\ufeffID,Label\r\n" + rows, "labels.csv")
    assert raysgns.evaluate(spherical, labels=path) == raysgns.evaluate(spherical, labels=corpus)


def test_labels_are_read_with_commas_or_the_delimiter_of_training(spherical, tmp_path, monkeypatch):
    said, file = [], tmp_path / "posts.csv"
    monkeypatch.setattr("raysgns.evaluation.labels.log.warning", lambda text, *values: said.append(text % values))
    content = "id;label;text\n" + "".join(f"{n};{label};a b\n" for n, label in enumerate(["x", "x", "y", "y", "X "]))
    file.write_text(content)
    model = train(file, objective="spherical", id_column="id", delimiter=";")
    with pytest.raises(raysgns.InputError, match=r"its separator is ';'.*save them as plain CSV, with commas"):
        raysgns.evaluate(spherical, labels=file)
    for separator in ";,":
        file.write_text(content.replace(";", separator))
        assert raysgns.evaluate(model, labels=file)["documents"]["covered"] == 5
    assert said == ["'x' and 'X ' are scored as two labels. If they are one, spell them alike."] * 2


def test_documents_without_ids_are_matched_by_position_and_sampled(corpus, monkeypatch):
    monkeypatch.setattr(documents, "_MOST_DOCUMENTS", 200)
    scores = raysgns.evaluate(train(corpus, objective="spherical", epochs=8), labels=corpus)["documents"]
    assert scores["knn_accuracy"] > 0.9
    assert (scores["scored"], scores["covered"]) == (200, 600)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["doc-1"], "topic": [1]}, "no column 'label'.*'topic'"),
        ({"id": ["doc-1", "doc-1"], "label": [1, 2]}, "'doc-1' a second label"),
        ({"id": ["x", "y"], "label": [1, 2]}, "Only 0 of the model's documents"),
        ({"id": [f"doc-{i}" for i in range(5)], "label": [1] * 5}, "different labels"),
        ({"id": ["doc-1"], "label": [[1, 2]]}, "single values"),
    ],
)
def test_bad_labels_are_refused(spherical, tmp_path, columns, message):
    with pytest.raises(raysgns.InputError, match=message):
        raysgns.evaluate(spherical, labels=write_parquet(tmp_path / "labels.parquet", columns))


@pytest.fixture(scope="module")
def walks():
    """Short walks on a ring of 120 integer items, so that the next item is always a near one."""
    random = np.random.default_rng(0)
    return ((random.integers(120, size=(3_000, 1)) + random.integers(1, 3, (3_000, 8)).cumsum(axis=1)) % 120).tolist()


def test_next_items_are_ranked_as_by_brute_force(walks, tmp_path):
    model, rows = train(walks[200:]), walks[:200]
    path = write_parquet(tmp_path / "clicks.parquet", {"clicks": [*rows, [1], None, [1, 999], [4, 4]]})

    scores = raysgns.evaluate(model, sequences=path, topn=3)["sequences"]

    keys = model.wv.index_to_key
    unit = model.wv.vectors / np.linalg.norm(model.wv.vectors, axis=1, keepdims=True)
    orders = [
        (scores, lambda history: [key for key, _ in model.recommend(history)]),
        (
            scores["rankings"]["cosine"],
            lambda history: np.take(keys, np.argsort(-unit @ unit[keys.index(history[-1])])),
        ),
        (scores["popularity"], lambda history: keys),
    ]
    for found, order in orders:
        lists = [[key for key in order(row[:-1]) if key not in row[:-1]][:3] for row in rows]
        ranks = np.array([best.index(row[-1]) + 1 for best, row in zip(lists, rows, strict=True) if row[-1] in best])
        assert found["hit_rate"] == pytest.approx(len(ranks) / 202)
        assert found["mrr"] == pytest.approx((1 / ranks).sum() / 202)
    assert scores["rankings"]["cosine"]["hit_rate"] > 5 * scores["popularity"]["hit_rate"]
    assert (scores["skipped"], scores["unknown_targets"], scores["repeated_targets"]) == ({"too_short": 2}, 1, 1)
    assert (scores["covered"], scores["total"]) == (202, 204)
    with pytest.raises(raysgns.InputError, match="strings, but the model has integers"):
        raysgns.evaluate(model, sequences=pa.table({"text": ["1 2"]}))
    (pairs,) = raysgns.evaluate(model, pairs=saved(tmp_path, "1 2 9\n1 60 1\n"))["pairs"]
    assert pairs["spearman"] == pytest.approx(1)


def test_only_held_out_scores_the_rows_that_training_left_out(walks):
    model = train(walks, holdout=0.1)
    scores = raysgns.evaluate(model, sequences=walks, only_held_out=True)["sequences"]
    assert 200 < scores["total"] == model.report.rows_held_out < 400


def test_the_command_prints_what_the_function_returns(folder, tmp_path):
    known = saved(tmp_path, "t0w0 t0w1 9\nt0w0 t1w0 1\nt0w0 absent 5\n", "known.txt")
    unknown = saved(tmp_path, "x y 1\n", "unknown.txt")
    arguments = ["evaluate", str(folder), "--pairs", str(known), "--pairs", str(unknown), "--table", "sum"]
    printed = json.loads(CliRunner().invoke(program, [*arguments, "--json"]).stdout)
    assert printed == raysgns.evaluate(folder, pairs=[known, unknown], table="sum")
    assert CliRunner().invoke(program, arguments).stdout.splitlines() == [
        f"{known}: Spearman 1.0000; 2 of 3 pairs covered (66.7%)",
        f"{unknown}: Spearman n/a; 0 of 1 pairs covered (0.0%)",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "nothing to evaluate"),
        (["--pairs", "absent.txt"], "absent.txt"),
        (["--labels", "x"], "no document vectors"),
        (["--sequences", "x", "--only-held-out"], "holdout option"),
        (["--sequences", "x", "--topn", "0"], "topn must be"),
    ],
)
def test_a_mistake_gives_one_message(folder, flags, message):
    result = CliRunner().invoke(program, ["evaluate", str(folder), *flags])
    assert result.exit_code == 2 and message in result.stderr


def test_a_table_is_scored_as_its_model_is(spherical, corpus, tmp_path):
    pairs = saved(tmp_path, "t0w0 t0w1 9\nt0w0 t1w0 1\nt2w0 t1w0 2\n")
    assert raysgns.evaluate(spherical.wv, pairs=pairs) == raysgns.evaluate(spherical, pairs=pairs)
    assert raysgns.evaluate(spherical.dv, labels=corpus, id_column="id") == raysgns.evaluate(spherical, labels=corpus)
    with pytest.raises(raysgns.ConfigError, match="Give the model"):
        raysgns.evaluate(spherical.wv, sequences=[["t0w0", "t0w1"]])


def test_the_commands_take_a_kept_version(tmp_path):
    folder = tmp_path / "m"
    first = train([["a", "b", "c"]], folder, keep_versions=2)
    second = update(folder, [["a", "d"]])
    pairs = saved(tmp_path, "a b 9\na c 1\na d 5\n")

    def printed(*arguments):
        return json.loads(CliRunner().invoke(program, [*map(str, arguments), "--json"]).stdout)

    assert printed("evaluate", folder, "--pairs", pairs, "--version", 1)["pairs"][0]["covered"] == 2
    assert printed("compare", folder, "--old-version", 1) == raysgns.compare(first, second)
    assert printed("compare", folder, folder, "--new-version", 1)["lost"] == ["d"]
