import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, folder):
    """What it prints, as the words after each line's title."""
    command = [sys.executable, EXAMPLES / name, "--no-ray"]
    output = subprocess.check_output(command, cwd=folder, text=True, timeout=300)
    assert not list(folder.iterdir())
    return {title: rest.split() for title, _, rest in (line.partition(":") for line in output.splitlines())}


def test_words(tmp_path):
    printed = run_example("words.py", tmp_path)
    assert len(printed["loop"]) == 5
    assert printed["The odd one out"] == ["integer"]


def test_items(tmp_path):
    aisles = {
        title: {int(item) // 1_000 for item in items} for title, items in run_example("items.py", tmp_path).items()
    }
    assert aisles == {"Like 3007": {3}, "Like the new 5042": {5}, "For a basket": {7}}


def test_documents(tmp_path):
    printed = run_example("documents.py", tmp_path)
    assert {"try", "raise", "exceptions"} & set(printed["Pages about 'exception'"])
    assert "debugger" in printed["Pages for a question"]
