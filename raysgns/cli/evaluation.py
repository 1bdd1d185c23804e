"""The commands that tell whether a model is good."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import click

import raysgns
from raysgns.cli.flags import Decorator, escaped, given, option_flags, version_flag
from raysgns.evaluation.figures import Scores
from raysgns.evaluation.report import write_report
from raysgns.files.location import Location
from raysgns.model.version import TABLES

_checkpoint = click.option("--checkpoint", is_flag=True, help="Use the checkpoint of a run that has not ended.")


def _setting(name: str, description: str, **settings: Any) -> Decorator:
    """A flag for a keyword of `raysgns.evaluate`, with that keyword's default."""
    default = inspect.signature(raysgns.evaluate).parameters[name].default
    return click.option(f"--{name.replace('_', '-')}", default=default, show_default=True, help=description, **settings)


def _figures(scores: Scores, names: dict[str, str]) -> str:
    return ", ".join(f"{name} {'n/a' if scores[key] is None else f'{scores[key]:.4f}'}" for key, name in names.items())


def _line(title: str, scores: Scores, names: dict[str, str], unit: str) -> str:
    covered = f"{scores['covered']:,} of {scores['total']:,} {unit} covered ({scores['coverage']:.1%})"
    return f"{title}: {_figures(scores, names)}; {covered}"


def _describe(scores: Scores) -> Iterator[str]:
    for test in scores.get("pairs", ()):
        yield _line(test["file"], test, {"spearman": "Spearman"}, "pairs")
    for test in scores.get("analogies", ()):
        for title, part in [
            (test["file"], test),
            *((f"  {escaped(name)}", part) for name, part in test["sections"].items()),
        ]:
            yield _line(title, part, {"3cosadd": "3CosAdd", "3cosmul": "3CosMul"}, "questions")
    if test := scores.get("documents"):
        names = {"nmi": "NMI", "ari": "ARI", "knn_accuracy": "3-NN accuracy", "knn_f1": "3-NN macro F1"}
        yield _line("Documents", test, names, "rows")
        yield f"  scored on {test['scored']:,} documents with {test['labels']:,} labels"
    if test := scores.get("sequences"):
        yield from _describe_sequences(test)


def _describe_sequences(test: Scores) -> Iterator[str]:
    names = {
        "hit_rate": f"hit rate@{test['topn']}",
        "mrr": "MRR",
        "ndcg": "NDCG",
        "catalogue_coverage": "catalogue coverage",
    }
    yield f"Recommending the last item of {test['ranked']:,} rows"
    if short := test["skipped"]["too_short"]:
        yield f"  skipped: {short:,} rows with fewer than two items"
    for ranker, scores in test["rankings"].items():
        figures = _figures(scores, names)
        yield f"  {ranker.replace('o_o', 'o-o').replace('_', ' '):19}{figures}"
    unknown, repeated, counted = test["unknown_targets"], test["repeated_targets"], test["baselines_counted"]
    yield f"  counted as misses: {unknown:,} items that the model lacks, {repeated:,} that are in their own history"
    yield f"  the baselines counted {counted['rows']:,} rows, from {counted['from']}"
    constants = (f"{name.replace('_', ' ')} {value}" for name, value in test["co_occurrence_constants"].items())
    yield f"  co-occurrence did best with {', '.join(constants).lower()}"
    for reason, count in test.get("events", {}).items():
        if count and reason.startswith(("events_without", "events_of")):
            yield f"  skipped: {count:,} {reason.replace('_', ' ')}"


@click.command()
@click.argument("model")
@click.option("--pairs", metavar="FILE", multiple=True, help="Rated pairs, for similarity. May be repeated.")
@click.option("--analogies", metavar="FILE", multiple=True, help="Analogies, four words a line. May be repeated.")
@click.option("--labels", metavar="INPUT", multiple=True, help="Files with the documents' ids and labels.")
@click.option("--sequences", metavar="INPUT", multiple=True, help="Rows or events, whose last items are predicted.")
@_setting("table", "The vectors for pairs, analogies and the ranking by cosine.", type=click.Choice(TABLES))
@_setting("restrict_vocab", "Pairs and analogies use this many of the most frequent keys.", metavar="N")
@_setting("case_sensitive", "Match the words of pairs and analogies in their exact letter case.", is_flag=True)
@_setting("label_column", "The column of labels.", metavar="TEXT")
@_setting("id_column", "The labels' column of ids. [default: the model's]", metavar="TEXT")
@_setting("column", "The column of sequences. [default: the model's]", metavar="TEXT")
@click.option("--group-by", metavar="TEXT", multiple=True, help="The events' groups. [default: the model's]")
@click.option("--order-by", metavar="TEXT", multiple=True, help="The events' times. [default: the model's]")
@_setting("session_gap", "The pause that ends a sequence. [default: the model's]", metavar="TEXT")
@_setting("split_time", "Score only the sequences that end at this ISO time or number, or later.", metavar="TIME")
@click.option("--trained-on", metavar="INPUT", multiple=True, help="What the baselines count. [default: the model's]")
@_setting("only_held_out", "Score only the sequences that the model's --holdout left out.", is_flag=True)
@_setting("topn", "A next item among this many recommendations is a hit.", metavar="N")
@_setting("encoding", "Encoding of text files.", metavar="TEXT")
@_setting("delimiter", "What stands between the fields of sequences and labels. [default: the model's]", metavar="TEXT")
@_setting("columns", "The names of their columns, if they have no header. [default: the model's]", metavar="TEXT")
@_setting("list_separator", "What stands between the keys of a sequence. [default: the model's]", metavar="TEXT")
@_setting("time_format", "How the events' times are written. [default: the model's]", metavar="TEXT")
@_checkpoint
@version_flag
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@option_flags("storage_options")
def evaluate(model: str, checkpoint: bool, version: int | None, as_json: bool, **flags: Any) -> None:
    """Score a model on similarity, analogies, labelled documents or next items."""
    loaded = raysgns.load(model, version=version, checkpoint=checkpoint, storage_options=flags["storage_options"])
    flags |= {name: flags[name] or None for name in ("group_by", "order_by", "trained_on")}
    scores = raysgns.evaluate(loaded, **given(flags))
    click.echo(json.dumps(scores, indent=2) if as_json else "\n".join(_describe(scores)))


@click.command()
@click.argument("model")
@click.option("-o", "--output", metavar="OUT.html", required=True, help="The file to write.")
@_checkpoint
@version_flag
@option_flags("storage_options")
def report(model: str, output: str, checkpoint: bool, version: int | None, storage_options: Any) -> None:
    """Write one HTML file with a model's curves, a map of its keys and a neighbour search."""
    loaded = raysgns.load(model, version=version, checkpoint=checkpoint, storage_options=storage_options)
    target = Location.of(output, storage_options)
    write_report(loaded, Location.of(model, storage_options).name, target)
    click.echo(f"Wrote {target}.", err=True)


COMMANDS = (evaluate, report)
