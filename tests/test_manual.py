"""The manual's code runs, and its links lead somewhere.

The blocks of a page run in their order, in a folder of made-up data. One that needs a cloud or a cluster stands under
the comment `<!-- not run: REASON -->`, and only its commands, flags and names are checked.
"""

import ast
import importlib.util
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import click
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("benchmarks/**/*.md"))]
SOURCE_FOLDERS = ("raysgns", "tests", "benchmarks", "cluster", "configs", "examples", "scripts", "docs")
FENCE = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

TOPICS = ["king queen man woman castle paris", "hockey puck team goal ice alice", "she left town bob train about"]


class Block(NamedTuple):
    language: str
    code: str
    is_run: bool


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    return [Block(language, code, not mark) for mark, language, code in FENCE.findall(page.read_text())]


def commands_of(script):
    """A script's commands. A here-document belongs to its command."""
    return re.findall(r".*<<END\n(?s:.*?)\nEND|.+", script.replace("\\\n", " "))


def made_up_texts(seed):
    """Texts that take turns among the topics, with a phrase in some."""
    rng = random.Random(seed)
    words = [[*topic.split(), *(f"w{place}x{number}" for number in range(20))] for place, topic in enumerate(TOPICS)]
    return [" ".join(rng.choices(words[row % 3], k=12)) + ("" if row % 7 else " new york") for row in range(300)]


def write_texts(path, seed):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(made_up_texts(seed)))


def write_clicks(path, day):
    rng = random.Random(day)
    start = datetime(2025, 3, 1) + timedelta(days=day)
    events = [
        {
            "session": 1000 * day + session,
            "user": session % 30,
            "time": start + timedelta(minutes=5 * session, seconds=step),
            "item": 20 * (session % 3) + rng.randrange(20),
        }
        for session in range(200)
        for step in range(5)
    ]
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(events), path)


def write_data(folder):
    """Writes the files that the manual names, and returns the variables that it takes for granted."""
    texts = made_up_texts(0)
    labels = [str(row % 3) for row in range(len(texts))]
    posts = pa.table({"id": [f"doc-{row}" for row in range(len(texts))], "text": texts, "label": labels})
    pq.write_table(posts, folder / "posts.parquet")
    pq.write_table(posts[:10], folder / "new-posts.parquet")
    write_texts(folder / "clean.txt", seed=1000)
    write_clicks(folder / "later-clicks/day.parquet", day=100)
    (folder / "reviews").mkdir()
    reviews = "stars;body\n" + "".join(f"5;café {text}\n" for text in texts)
    (folder / "reviews/a.csv").write_text(reviews, encoding="cp1252")
    (folder / "men.txt").write_text("king queen 9\nking puck 2\nteam goal 7\nice paris 1\n")
    (folder / "questions-words.txt").write_text(": family\nman woman king queen\n")
    (folder / "nouns.txt").write_text("queen\ncastle\n")
    rng = random.Random(0)
    vectors = [" ".join([word, *(f"{rng.gauss(0, 0.1):.3f}" for _ in range(100))]) for word in TOPICS[0].split()]
    (folder / "glove.txt").write_text("\n".join(vectors) + "\n")
    with zipfile.ZipFile(folder / "texts.zip", "w") as zipped:
        zipped.write(folder / "clean.txt", "a.txt")
    with tarfile.open(folder / "texts.tar.gz", "w:gz") as tarred:
        tarred.add(folder / "clean.txt", "a.txt")
    shutil.copytree(ROOT / "configs", folder / "configs")
    sentences = [text.split() for text in texts]
    return {
        "frame": posts,
        "texts": texts,
        "labels": labels,
        "sentences": sentences,
        "messages": lambda: iter(sentences),
        "in_stock": range(30),
    }


def run_command(command):
    if command.startswith("raysgns "):  # in this process, which has the kernels loaded
        result = CliRunner().invoke(program, shlex.split(command, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{command}\n{result.output}"
    else:
        subprocess.run(["bash", "-ec", command], check=True)


def runnable_blocks(page):
    return [block for block in blocks_of(page) if block.is_run and block.language in ("sh", "python")]


@pytest.mark.parametrize("page", [page for page in MANUAL if runnable_blocks(page)], ids=name_of)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = write_data(tmp_path)
    if page.name == "using.md":  # the one page that starts from a finished model
        raysgns.train("clean.txt", "model")
    for day, block in enumerate(runnable_blocks(page)):
        # A day passes between two blocks, so that an update has something to train.
        write_texts(tmp_path / f"corpus/day-{day}.txt", seed=day + 1)
        write_clicks(tmp_path / f"clicks/day-{day}.parquet", day)
        if block.language == "python":
            exec(compile(block.code, name_of(page), "exec"), variables)
        else:
            for command in commands_of(block.code):
                run_command(command)


def check_command(words):
    """Checks the flags of raysgns, and the scripts of benchmarks, wherever a command names them."""
    for place, word in enumerate(words[:-1]):
        if os.path.basename(word) == "raysgns":
            command = program.commands[words[place + 1]]
            command.make_parser(click.Context(command)).parse_args(words[place + 2 :])
        elif word == "-m" and words[place + 1].startswith("benchmarks."):
            assert importlib.util.find_spec(words[place + 1])


def check_python(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("raysgns."):
            assert node.func.attr in raysgns.__all__
            if node.func.attr in ("train", "update", "refresh"):
                assert {keyword.arg for keyword in node.keywords} <= {*raysgns.Config.model_fields, "output", "config"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_flags_exist_also_where_they_are_not_run(page):
    commands = re.findall(r"`((?:raysgns|python -m) [^`\n]+)`", FENCE.sub("", page.read_text()))
    for block in blocks_of(page):
        if block.language == "sh":
            commands += commands_of(block.code)
        elif block.language == "python" and not block.is_run:
            check_python(block.code)
    for command in commands:
        check_command(shlex.split(command, comments=True))


def test_the_flags_in_the_manuals_prose_exist():
    options = [option for command in program.commands.values() for option in command.params]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    for page in MANUAL:
        assert set(re.findall(r"`(--[a-z-]+)", FENCE.sub("", page.read_text()))) <= flags, page


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(link, folder):
    path, _, anchor = link.partition("#")
    target = folder / path
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_paths_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", text))
    links = [page.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if not exists(link, page.parent)] == []
    paths = re.findall(rf"[ `]((?:{'|'.join(SOURCE_FOLDERS)})/[a-z0-9_/.-]*[a-z/])[ `\n]", text)
    assert [path for path in paths if not exists(path, ROOT)] == []


def test_the_pages_that_source_files_name_exist():
    sources = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    missing = [
        (name_of(source), link)
        for source in sources
        if source.suffix in (".py", ".yaml", ".sh", ".js", ".html", "") and source.is_file()
        for link in re.findall(r"\b(?:docs|benchmarks)/[\w/-]+\.(?:md|png)(?:#[\w-]+)?", source.read_text())
        if "NAME" not in link and not exists(link, ROOT)
    ]
    assert missing == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_options_page_is_what_its_generator_prints():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/generate_options.py"], text=True)
    assert (ROOT / "docs/options.md").read_text() == generated
