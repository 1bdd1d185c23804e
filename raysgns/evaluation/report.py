"""A model's report as one HTML file. The page is in page/, and draws itself from the facts gathered here."""

import base64
import json
import re
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any, TypeVar

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ModelError
from raysgns.evaluation.spaces import unit
from raysgns.files.location import Location, explaining
from raysgns.model.model import Model
from raysgns.model.vectors import Key, KeyedVectors
from raysgns.options.config import Config
from raysgns.storage.report import Report

# These keep the file to a few megabytes, whatever the model's size and age.
_SEARCH_KEYS, _SEARCH_BYTES, _KEY_CHARACTERS = 10_000, 2_000_000, 80
_MAP_KEYS, _FREQUENCY_POINTS = 500, 200
_RUNS, _CURVE_POINTS, _LIFE_POINTS = 30, 200, 1_000

_MAP_NEIGHBOURS, _MAP_STEPS = 12, 500

Item = TypeVar("Item")

# Paths and addresses are not among them, since a report is made to be passed around.
_SHOWN_OPTIONS = Config.names(lambda option: option.in_report)
# For the same reason, a summary names its files without their folders and servers.
_FOLDERS = re.compile(r"(?<!\S)(?:\S+://|/)(?:(?:[^/\n]*[^/\s])?/)*")


def write_report(model: Model, name: str, output: Location) -> None:
    page = resources.files("raysgns.evaluation") / "page"
    facts = json.dumps(_facts(model, name), ensure_ascii=False, separators=(",", ":"))
    html = Template((page / "report.html").read_text("utf-8")).substitute(
        style=(page / "report.css").read_text("utf-8"),
        script="".join((page / script).read_text("utf-8") for script in ("charts.js", "neighbours.js", "report.js")),
        facts=facts.replace("<", "\\u003c"),  # or a key could end the script element that holds it
    )
    with explaining(ModelError, f"write {output}"), output.replacing() as file:
        file.write(html.encode(errors="replace"))


def _facts(model: Model, name: str) -> dict[str, Any]:
    runs = list(enumerate(model.reports, 1))
    return {
        "name": name,
        "finished": model.finished,
        "objective": model.config.objective,
        "keys": len(model.wv),
        "documents": model.reports[-1].documents,
        "runs": [_run(number, report) for number, report in runs[-_RUNS:]],
        "life": [_milestone(number, report) for number, report in _thinned(runs, _LIFE_POINTS)],
        "frequencies": _frequencies(model.wv),
    } | _frequent_keys(model.wv)


def _run(number: int, report: Report) -> dict[str, Any]:
    totals = report.model_dump(include={"kind", "started", "seconds"})
    return totals | {
        "number": number,
        "summary": _FOLDERS.sub("", report.summary()),
        "options": {
            name: value for name, value in report.options.items() if name in _SHOWN_OPTIONS and value is not None
        },
        "dropped": report.dropped(),
        "curve": [point.model_dump() for point in _thinned(report.curve, _CURVE_POINTS)],
        "held_out": [point.model_dump() for point in _thinned(report.held_out, _CURVE_POINTS)],
    }


def _milestone(number: int, report: Report) -> dict[str, Any]:
    """What the charts of the model's life show of one run."""
    figures = {
        "loss": report.closing_loss() or report.loss,
        "held_out": report.held_out[-1].loss if report.held_out else None,
    } | (report.drift.model_dump(exclude={"keys"}) if report.drift else {})
    sizes = report.model_dump(include={"keys", "documents", "keys_added", "keys_evicted"})
    rounded = {name: round(figure, 5) for name, figure in figures.items() if figure is not None}
    return {"run": number, "title": f"{report.kind} of {report.started[:10]}"} | sizes | rounded


def _thinned(items: Sequence[Item], most: int) -> list[Item]:
    """At even steps from the first to the last."""
    return [items[place] for place in np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)]


def _frequencies(words: KeyedVectors) -> list[tuple[int, int, str]]:
    """Rank, count and key, at even steps of a logarithmic axis."""
    ranks = np.unique(np.geomspace(1, len(words), _FREQUENCY_POINTS).round().astype(int)) if len(words) else ()
    return [(int(rank), int(words.counts[rank - 1]), _text(words.index_to_key[rank - 1])) for rank in ranks]


def _frequent_keys(words: KeyedVectors) -> dict[str, Any]:
    vector_size = words.vectors.shape[1]
    points = unit(words.vectors[: min(_SEARCH_KEYS, _SEARCH_BYTES // vector_size)])
    # A byte a number, with each row scaled to fill it. The page normalises the rows again.
    scaled = points / np.maximum(abs(points).max(axis=1, keepdims=True), 1e-30) * 127
    return {
        "vector_size": vector_size,
        "frequent": [_text(key) for key in words.index_to_key[: len(points)]],
        "vectors": base64.b64encode(scaled.round().astype(np.int8).tobytes()).decode(),
        "map": flatten(points[:_MAP_KEYS]).astype(float).round(4).tolist(),
    }


def flatten(points: Array) -> Array:
    """Places in the unit square that keep neighbours together."""
    from sklearn.manifold import TSNE  # slow to import

    if len(points) < 3:
        return np.array([[0.3, 0.5], [0.7, 0.5]])[: len(points)]
    # The default start, from two principal components, fails on vectors that have only one.
    tsne = TSNE(perplexity=min(_MAP_NEIGHBOURS, len(points) / 2), max_iter=_MAP_STEPS, init="random", random_state=0)
    places = tsne.fit_transform(points)
    return np.asarray((places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9))


def _text(key: Key) -> str:
    """Integers become text too, because JavaScript would round those above 2^53."""
    text = str(key)
    return text if len(text) <= _KEY_CHARACTERS else text[: _KEY_CHARACTERS - 1] + "…"
