import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import raysgns
from raysgns.options.config import gather_options
from tests.support import command, run_cli, train

ROOT = Path(__file__).parents[2]
QUICK = ("--no-ray", "--threads", 1, "--vector-size", 16, "--sample", 0)


def test_train_then_similar_and_info(corpus, tmp_path):
    (tmp_path / "options.yaml").write_text("window: 3\nvector_size: 99\n")
    result = run_cli("train", corpus, "-o", tmp_path / "m", "--config", tmp_path / "options.yaml", *QUICK)
    assert (result.returncode, result.stdout) == (0, "")
    for expected in ("tokens/s, loss", "left", "18,000 tokens in 600 rows from 2 files", "Time "):
        assert expected in result.stderr
    assert "\r" not in result.stderr
    lines = [line.split("\t") for line in run_cli("similar", tmp_path / "m", "t0w0", "--topn", 3).stdout.splitlines()]
    assert [(key[:2], 0.5 < float(cosine) <= 1) for key, cosine in lines] == [("t0", True)] * 3
    facts = json.loads(run_cli("info", tmp_path / "m", "--json").stdout)
    assert [facts[name] for name in ("objective", "vector_size", "keys", "documents", "finished")] == [
        "sgns",
        16,
        180,
        0,
        True,
    ]
    assert facts["options"]["window"] == 3


def test_a_terminal_gets_a_bar(corpus, tmp_path):
    reader, terminal = pty.openpty()
    arguments = command("train", corpus, "-o", tmp_path / "m", *QUICK)
    subprocess.run(arguments, stderr=terminal, check=True, env=os.environ | {"TQDM_NCOLS": "100", "TQDM_NROWS": "9"})
    shown = os.read(reader, 1 << 16).decode()
    assert "\r100% |" in shown
    assert "tokens/s, loss" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere", "-o", "m"], "no files at"),
        (["train", ".", "-o", "m", "--negative", "0"], "negative must be at least 1"),
        (["train", ".", "-o", "m", "--window", "wide"], "window must be a valid integer"),
        (["train", ".", "-o", "m", "--encoding", "hex"], "encoding must be"),
        (["train", ".", "-o", "m", "--storage-options", "{secret"], "JSON object"),
        (["update", "m", "."], "no model at"),
        (["info", "m"], "no model at"),
    ],
)
def test_a_mistake_gives_one_message_and_status_two(tmp_path, arguments, message):
    result = run_cli(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert "secret" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_integer_keys_are_removed_from_the_command_line(tmp_path):
    train([[1, -2, 3]], tmp_path / "m")
    assert run_cli("remove", tmp_path / "m", "--", -2).returncode == 0
    assert sorted(raysgns.load(tmp_path / "m").wv.index_to_key) == [1, 3]


def test_the_demo_starts_its_own_ray_and_finds_neighbours(tmp_path):
    result = run_cli("demo", "-o", tmp_path / "m", "--ray")
    assert result.returncode == 0, result.stderr
    assert "on Ray" in result.stderr
    assert "Try next" in result.stdout
    assert {"threads", "threading", "lock"} & {key for key, _ in raysgns.load(tmp_path / "m").wv.most_similar("thread")}


def test_kernels_are_cached_safely_by_processes_that_compile_at_once_and_work_with_no_cache(tmp_path):
    program = """if True:
        import pyarrow as pa
        from raysgns.kernels.text.hash_table import hash_strings
        from raysgns.vocab.index import hash_keys
        print(hash_keys(pa.array([1]))[0], sum(hash_strings.stats.cache_hits.values()))
    """
    (tmp_path / "file").touch()

    def start(cache):
        return subprocess.Popen(
            [sys.executable, "-c", program], env=os.environ | {"RAYSGNS_CACHE_DIR": str(cache)}, stdout=subprocess.PIPE
        )

    processes = [start(tmp_path / "cache"), start(tmp_path / "cache"), start(tmp_path / "file/unwritable")]
    hashes, hits = zip(*(process.communicate()[0].split() for process in processes), strict=True)
    assert len(set(hashes)) == 1
    assert (sorted(hits[:2]), hits[2]) == ([b"0", b"1"], b"0")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_configuration_trains(corpus, path):
    model = raysgns.train(corpus, config=path, use_ray=False, threads=1, epochs=1, sample=0)
    given = gather_options(path, {"epochs": 1, "sample": 0}).given()
    assert {name: getattr(model.config, name) for name in given} == given


def test_the_page_of_options_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/generate_options.py"], text=True)
    assert (ROOT / "docs/options.md").read_text() == generated
