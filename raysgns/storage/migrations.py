"""Bringing what earlier formats stored into today's shape, as it is read. No other code knows those formats.

A new manifest may name a version's folder of any age, and a new folder may hold copies of old
lines. So each step goes by what is missing, not by the manifest's number, and leaves the rest alone.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.storage.history.records import RESERVED_IDS, StoredHistory
from raysgns.storage.report import Report

Json = dict[str, Any]
# What reading JSON of no known shape can raise, since it is upgraded before it is validated.
MALFORMED = (ValueError, KeyError, TypeError, AttributeError)


def upgrade_manifest(manifest: Json) -> Json:
    if manifest.get("format_version", 1) < 3 and manifest.get("keep_versions") == 1:
        del manifest["keep_versions"]  # it was the default, and is stored whether it was chosen or not
    if model := manifest.get("model"):
        model["number"] = model.get("number") or 1  # format 1 has one finished version, with no number
        _upgrade_version(model)
    for version in manifest.get("kept", ()):
        _upgrade_version(version)
    checkpoint = manifest.get("checkpoint")
    while checkpoint:
        _upgrade_run(checkpoint["run"])
        if version := checkpoint.get("version"):
            _upgrade_version(version)
        checkpoint = checkpoint.get("earlier")
    return manifest


def upgrade_state(state: Json) -> Json:
    """Format 1 has every run's report here, which is today's shape with no `earlier_runs`."""
    _upgrade_settled(state["settled"])
    for report in state["reports"]:
        upgrade_report(report)
    return state


def upgrade_report(report: Json) -> Json:
    """Format 1 does not tell a stream from a table, so every incremental run that read no file is taken for one."""
    if "from_stream" not in report:
        report["from_stream"] = bool(report["options"].get("incremental")) and not report["files_read"]
    return report


def _upgrade_files(files: list[Json], reports: Callable[[], Sequence[Report]]) -> list[Json]:
    """The lines of files.parquet. In format 1, only the reports tell in which file a run ended early."""
    if files and "is_whole" not in files[0]:
        runs = reports()
        for report, end in zip(runs, itertools.accumulate(run.files_read for run in runs), strict=True):
            if report.stopped_early and report.options["incremental"] and report.files_read:
                files[end - 1]["is_whole"] = False
    for file in files:
        _upgrade_file(file)
    return files


def upgrade_history(
    files: pa.Table, spans: pa.Table, amended: dict[int, Json], reports: Callable[[], Sequence[Report]], life: str
) -> StoredHistory:
    """Formats 1 and 2 know a file by its bytes, and list the spans that were read. `amended` replaces or adds lines."""
    spans_of = defaultdict(list)
    for span in spans.sort_by([("first_byte", "ascending"), ("start_row", "ascending")]).to_pylist():
        spans_of[span["source"]].append(span)
    history = StoredHistory([], [], life, [], [])
    for number, line in (dict(enumerate(_upgrade_files(files.to_pylist(), reports))) | amended).items():
        if not line["size"]:
            continue
        first_id = next_id = number * RESERVED_IDS
        stop_id = first_id + RESERVED_IDS
        kept = ("url", "size", "stamp", "digest", "checksum", "options", "is_missing")
        record = {name: line[name] for name in kept if name in line}
        record |= {"name": str(number), "first_id": first_id, "stop_id": stop_id, "blocks": []}
        events = 0
        for span in spans_of[number]:
            if rows := span["stop_row"] - span["start_row"]:
                record["blocks"] += [span[name] for name in ("first_byte", "start_row", "stop_row", "last_byte")]
                history.counted.append((next_id, next_id + rows, span["origin"] + span["start_row"], span["tokens"]))
                next_id += rows
            else:  # the files of events that one run read share an origin
                record["log"] = str(span["origin"])
                events += span["tokens"]
        if line.get("is_whole", True):
            history.counted.append((next_id, stop_id, -1, events))
        elif line.get("is_rejected"):
            history.rejected.append((next_id, stop_id))
        history.files.append(record)
    return history


def is_old_table(name: str, columns: Sequence[str]) -> bool:
    """If so, the file is to be read whole and given to `upgrade_table`."""
    if name == "feature-names.parquet":
        return "piece" not in columns
    return name in ("keys.parquet", "pending.parquet", "documents.parquet") and "unseen" not in columns


def upgrade_table(name: str, table: pa.Table) -> pa.Table:
    lines = np.arange(len(table))
    if name == "feature-names.parquet":  # in format 2 a name's line gives its piece
        return table.append_column("piece", pa.array(-1 - lines))
    added: dict[str, Array] = {"unseen": np.zeros(len(lines), np.int32)}
    if name == "documents.parquet":
        # In format 1 a document's line is its row. Its place in the input is lost, so it comes before all later ones.
        added |= {"row": lines.astype(np.int32), "position": lines - len(lines)}
    for column, values in added.items():
        table = table.append_column(column, pa.array(values))
    return table


def _upgrade_version(version: Json) -> None:
    if "catalogue" not in version:  # format 1 has one part, whose figures stand among the version's own
        version["catalogue"] = [{name: version[name] for name in ("unigram_z", "count_error")}]
    for file in version.get("amended", {}).values():
        _upgrade_file(file)


def _upgrade_run(run: Json) -> None:
    """Format 1 has no mark, and knows a file by its URL and digest alone. A resume makes up for both by reading."""
    _upgrade_settled(run["settled"])
    report = upgrade_report(run["report"])
    for file in run["files"] or ():
        _upgrade_file(file)
    if "from_stream" not in run:  # formats 1 and 2 keep these in the report alone
        run["from_stream"] = report["from_stream"]
        position = run["position"]
        position |= {name: report[name] for name in ("files_read", "rounds", "tokens_trained", "loss", "stopped_early")}
        position["has_read_tokens"] = bool(report["tokens_read"])
        position["has_expired_keys"] = bool(report.get("keys_expired"))


def _upgrade_settled(options: Json) -> None:
    """Format 1's scores have no offset, its rows start next to zero, and its spherical runs share no windows."""
    if options:
        options.setdefault("score_offset", 0.0)
        options.setdefault("initial_norm", 0.0)
        options["shared_windows"] = options.get("shared_windows") or 1
        options.setdefault("word_boundaries", "letters")  # formats 1 and 2 cut words at all punctuation
        options.setdefault("count_blank_lines", False)  # and give a blank line no position


def _upgrade_file(file: Json) -> None:
    """Format 1 grouped no events, so a later run's `group_by` must not apply to its files."""
    if file.get("options") and '"group_by"' not in file["options"]:
        file["options"] = json.dumps({"group_by": None} | json.loads(file["options"]))
