"""The HTML report: what it holds, and what a browser makes of it."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program
from raysgns.evaluation.report import flatten
from tests.support import topic_table, train, update, write_parquet

HOSTILE_KEYS = ["<script>alert(1)</script>", "</script><img src=x onerror=alert(2)>", "<!--<script>", "$facts"]
LIFE = ("life-loss", "vocabulary", "turnover")

# Runs before the page's own script. Once that has, it acts as a reader would and notes what is on the page.
READER = """<script>
const seen = { faults: [] };
window.alert = (text) => seen.faults.push(`alert ${text}`);
addEventListener("error", (event) => seen.faults.push(event.message));
addEventListener("securitypolicyviolation", (event) => seen.faults.push(event.blockedURI));
addEventListener("load", () => {
  const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
  const query = document.getElementById("query"), run = document.getElementById("run");
  query.value = QUERY;
  query.dispatchEvent(new Event("input"));
  seen.neighbours = texts("#neighbours button");
  seen.cosines = texts("#neighbours .number").map(Number);
  document.querySelector("#map g").dispatchEvent(new Event("click"));
  seen.clicked = query.value;
  for (const id of ["loss", "held-out", "throughput", "frequencies", "drift"]) seen[id] = texts(`#${id} circle`).length;
  for (const id of ["life-loss", "vocabulary", "turnover"]) seen[id] = texts(`#${id} circle title`);
  for (const id of ["frequent", "time", "dropped"]) seen[id] = texts(`#${id} td:first-child`);
  seen.map = texts("#map text");
  const shown = [...document.querySelectorAll("h2, h3")].filter((heading) => heading.checkVisibility());
  seen.headings = shown.map((heading) => heading.firstChild.textContent.trim());
  seen.unfinished = !document.getElementById("unfinished").hidden;
  seen.markup = texts("body img, body script").length;
  if (/NaN|Infinity|undefined/.test([...document.querySelectorAll(".cards")].map((node) => node.innerHTML)))
    seen.faults.push("not a number");
  run.selectedIndex = 0;
  run.dispatchEvent(new Event("change"));
  seen.first_summary = texts("#summary")[0];
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


def report_of(model, tmp_path):
    page = tmp_path / "new" / "report.html"
    result = CliRunner().invoke(program, ["report", str(model), "-o", str(page)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return page.read_text("utf-8")


@pytest.fixture
def browse(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")

    def look_at(model, query):
        page, reader = tmp_path / "read.html", READER.replace("QUERY", json.dumps(query).replace("<", "\\u003c"))
        page.write_text(report_of(model, tmp_path).replace("</head>", reader + "</head>", 1), "utf-8")
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
        flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")  # or it refuses to start
        command = [chromium, *flags, "--dump-dom", page.as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
        seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
        assert seen["faults"] == []
        return seen

    return look_at


def test_every_part_is_drawn_and_keys_stay_text(browse, corpus, tmp_path):
    folder = tmp_path / "model"
    first = train(corpus, folder, holdout=0.1, epochs=3).report
    second = update(folder, topic_table(50, seed=2)).report
    texts = topic_table(200, seed=1)["text"].to_pylist()
    model = update(folder, [text.split() + HOSTILE_KEYS for text in texts] + [None])

    seen = browse(folder, HOSTILE_KEYS[0])

    report, words = model.report, model.wv
    assert seen["loss"] == seen["throughput"] == len(report.curve) > 0
    assert seen["held-out"] == len(report.held_out) > 0
    assert seen["drift"] == 4 and seen["frequencies"] > 50
    life = {name: [float(re.search(r": (\S+) at", title)[1]) for title in seen[name]] for name in LIFE}
    runs = (first, second, report)
    losses = [run.closing_loss() for run in runs] + [run.held_out[-1].loss for run in runs]
    assert life["life-loss"] == pytest.approx(losses, rel=1e-4)
    assert (life["vocabulary"], life["turnover"]) == ([180, 180, 184], [0, 4, 0, 0])
    assert seen["frequent"] == words.index_to_key[:8]
    assert seen["time"] == list(report.seconds)
    assert seen["dropped"] == list(report.dropped()) != []
    assert seen["first_summary"] == first.summary()
    assert seen["map"] == words.index_to_key and set(HOSTILE_KEYS) < set(seen["map"])
    assert seen["markup"] == 2  # the page's own facts and code
    assert seen["clicked"] == words.index_to_key[0]
    assert not seen["unfinished"]
    assert seen["headings"][:2] == ["Nearest neighbours", "Map"] and len(seen["headings"]) == 17
    unit = words.vectors / np.linalg.norm(words.vectors, axis=1, keepdims=True)
    cosines = unit @ unit[words.key_to_index[HOSTILE_KEYS[0]]]
    assert seen["cosines"] == pytest.approx(np.sort(cosines)[::-1][1:16], abs=0.015)
    assert seen["cosines"] == pytest.approx([cosines[words.key_to_index[key]] for key in seen["neighbours"]], abs=0.015)


def test_a_checkpoint_of_two_large_integer_keys(browse, tmp_path):
    def crash(progress):
        if progress.epoch == 2:
            raise RuntimeError("power cut")

    data = write_parquet(tmp_path / "items.parquet", [[2**53, 2**53 + 1]] * 20)
    with pytest.raises(RuntimeError, match="power cut"):
        train(data, tmp_path / "model", epochs=3, checkpoint_seconds=0, on_round=crash)

    seen = browse(tmp_path / "model", str(2**53))

    assert seen["unfinished"]
    assert seen["neighbours"] == [str(2**53 + 1)]
    # With one round of one run, no chart of the training or of the model's life has two points.
    of_keys = ["Nearest neighbours", "Map", "Keys", "Most frequent", "Count by rank"]
    assert seen["headings"] == [*of_keys, "Training", "Where the time went"]


def test_the_file_is_bounded_and_refers_to_nothing_outside(tmp_path):
    keys = [f"key{i}" for i in range(60_000)] + ["long" * 250_000] * 2
    train(pa.table({"text": [keys]}), tmp_path / "model", epochs=1)
    page = report_of(tmp_path / "model", tmp_path)
    assert len(page) < 500_000
    assert set(re.findall(r"https?://[^\"]*|\b(?:src|href)=|url\(|@import", page)) == {"http://www.w3.org/2000/svg"}


def test_a_model_whose_keys_were_all_removed(tmp_path):
    train([["a", "b"]] * 5, tmp_path / "model")
    raysgns.remove(tmp_path / "model", ["a", "b"])
    assert '"keys":0' in report_of(tmp_path / "model", tmp_path)


def test_an_output_that_cannot_be_written_is_named(tmp_path):
    train([["a", "b"]] * 5, tmp_path / "model")
    result = CliRunner().invoke(program, ["report", str(tmp_path / "model"), "-o", str(tmp_path)])
    assert result.exit_code == 2 and f"Cannot write {tmp_path}" in result.stderr


def test_the_map_keeps_planted_groups_together():
    random = np.random.default_rng(0)
    groups = np.arange(200) % 10
    points = random.normal(size=(10, 30))[groups] + 0.5 * random.normal(size=(200, 30))
    places = flatten((points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32))
    nearest = (np.linalg.norm(places[:, None] - places, axis=2) + 9 * np.eye(200)).argmin(axis=1)
    assert (groups[nearest] == groups).mean() > 0.97
    assert places.min() == 0 and places.max() == 1


@pytest.mark.parametrize("points", [np.eye(3), np.ones((40, 1)), np.zeros((5, 4))], ids=["three", "equal", "zero"])
def test_the_map_has_a_place_for_any_vectors(points):
    places = flatten(points.astype(np.float32))
    assert places.shape == (len(points), 2)
    assert ((places >= 0) & (places <= 1)).all()
