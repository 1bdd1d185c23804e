import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from raysgns.storage.figures import Check
from tests.support import train, update


def rows_of(shown):
    return {row[0].text: row[1].text for row in ElementTree.fromstring(shown._repr_html_()).find("tbody")}


@pytest.mark.parametrize("shell", [SimpleNamespace(kernel=object()), SimpleNamespace(), None])
def test_only_a_notebook_gets_a_bar(corpus, tmp_path, monkeypatch, capsys, shell):
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    rounds = []
    model = train(corpus, tmp_path / "model", on_round=rounds.append)
    assert len(rounds) == model.report.rounds
    update(model, [["a", "b"]] * 5)
    *bars, rest = capsys.readouterr().out.split("\n")
    assert [bar.rpartition("\r")[2][:6] for bar in bars] == ["100% |"] * 2 * hasattr(shell, "kernel")
    assert rest == ""


def test_a_report_shows_as_a_short_table_of_text(corpus):
    report = train(corpus).report
    report.gate.append(Check(name="<img src=x>", before=1, after=1, limit=1, passed=True))
    rows = rows_of(report)
    assert list(rows) == ["Read", "Keys", "Trained", "Gate", "Time"]
    assert rows["Keys"] == "180 (180 added, 0 evicted)"
    assert rows["Gate"].startswith("<img src=x> went")


def test_a_model_shows_as_a_short_table(corpus):
    model = train(corpus, objective="spherical", epochs=1)
    facts = {"Objective": "spherical", "Keys": "180", "Documents": "600", "Dimensions": "16", "Version": "1"}
    assert rows_of(model) == facts
