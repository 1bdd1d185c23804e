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
    printed = run_example("items.py", tmp_path)
    aisles = {"After 3007": {3}, "After the new 5042": {5}, "For a basket": {7}}
    assert {title: {int(item) // 1_000 for item in printed[title]} for title in aisles} == aisles
    assert set(printed["In stock"]) == {"3020", "3999"}
    assert printed["From the index"] == printed["For a basket"] != printed["Less obvious"]
    assert printed["To buy again"][0] == "7013"
    assert len(printed["For shopper 0"]) == 5
    hit_rates = [float(printed[f"Hit rate, NDCG and coverage of {name}"][0]) for name in ("model", "popularity")]
    assert hit_rates[0] > 3 * hit_rates[1]


def test_documents(tmp_path):
    printed = run_example("documents.py", tmp_path)
    assert {"try", "raise", "exceptions"} & set(printed["Pages about 'exception'"])
    assert "debugger" in printed["Pages for a question"]


def test_graph(tmp_path):
    printed = run_example("graph.py", tmp_path)
    of_own_club = [other.split("-")[0] == node.split("-")[0] for node, others in printed.items() for other in others]
    assert len(of_own_club) == 25 and sum(of_own_club) >= 23  # chance is one in ten
