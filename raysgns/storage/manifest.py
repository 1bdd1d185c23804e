"""The JSON side of the stored format. docs/format.md describes it."""

import json
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel, Field

from raysgns.data.source import Mark
from raysgns.errors import ModelError
from raysgns.files.location import Location, explaining
from raysgns.options.settled_columns import KeyType
from raysgns.storage import migrations
from raysgns.storage.figures import Night, StoredOptions
from raysgns.storage.history.records import Changes, InputFile
from raysgns.storage.report import Report

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
VERSION_FOLDER = r"v\d+-[0-9a-f]{8}"


def type_name(kind: pa.DataType | None) -> KeyType:
    return "int64" if kind is not None and pa.types.is_integer(kind) else "string"


def arrow_type(name: KeyType) -> pa.DataType:
    return pa.int64() if name == "int64" else pa.large_string()


class PartFigures(BaseModel):
    """Of one part of the catalogue."""

    unigram_z: float
    count_error: int


class Version(BaseModel):
    """One whole copy of a model, in a folder of its own."""

    folder: str = Field(pattern=f"^{VERSION_FOLDER}$")
    number: int | None = None  # which users know it by. A checkpoint has none
    published: str | None = None  # ISO 8601, in UTC
    files: dict[str, int]  # sizes, so that a missing or shortened file is found on loading
    objective: str
    vector_size: int
    key_type: KeyType
    id_type: KeyType | None  # None if there is no table of documents
    keys: int
    documents: int
    rows: dict[str, int]  # by table, counting rows that are free
    parts: int  # row r of a table is row r // parts of its part r % parts
    catalogue: list[PartFigures] = Field(min_length=1)
    changes: Changes = Changes()  # to its history, since it was saved
    amended: dict[int, dict[str, Any]] = {}  # the same for a folder of format 2: see migrations.py

    def changed(self, changes: Changes) -> "Version":
        return self.model_copy(update={"changes": self.changes.followed_by(changes)})


class State(BaseModel):
    """A version's state.json: what the driver knows of a model's past."""

    options: StoredOptions = {}  # those that the user gave, for the next update to inherit
    settled: StoredOptions = {}  # all options, as the last run that trained used them
    document_rate: float = 0  # where inference starts
    rows_read: int = 0
    tokens_trained: int = 0
    reports: list[Report] = []  # the latest
    earlier_runs: int = 0  # whose reports are in a file of their own
    recent_nights: list[Night] = []  # the last that passed max_surprise, oldest first

    @property
    def runs(self) -> int:
        return self.earlier_runs + len(self.reports)


class Position(BaseModel, frozen=True):
    """How far a run has come."""

    batch: int = 0
    mark: Mark = Mark()
    counted: bool = False  # whether the batch's keys and documents are in the model already
    epoch: int = 0
    fraction: float = 0  # of the epoch
    files_read: int = 0  # with the one that is only begun
    rounds: int = 0
    tokens_trained: int = 0
    first_batch_tokens: int = 0
    has_read_tokens: bool = False
    has_expired_keys: bool = False
    stopped_early: bool = False  # by a callback or by `patience`
    loss: float | None = None  # of the last round that had a pair
    lowest_loss: float | None = None  # on held-out rows
    losses_since_lowest: int = 0


class Run(BaseModel):
    """What it takes to finish an interrupted run."""

    given: StoredOptions
    settled: StoredOptions
    files: list[InputFile] | None  # None if the input was in memory
    from_stream: bool = False  # its input cannot be read again
    base: str | None = None  # the folder of the model that it updates
    base_version: str | None = None
    rows_before: int = 0
    keys_before: int = 0  # of the finished model that it updates
    changes: Changes = Changes()  # to that model's history
    position: Position = Position()
    report: Report
    night: Night | None = None  # of its new rows, if they passed max_surprise

    @property
    def is_update(self) -> bool:
        return self.base is not None


class Checkpoint(BaseModel):
    run: Run
    version: Version | None = None  # None until the first checkpoint is written
    earlier: "Checkpoint | None" = None  # another run's, which this one goes on from or will replace

    def latest(self) -> Version | None:
        return self.version or (self.earlier.version if self.earlier else None)

    def way_on(self) -> str:
        """What a user can do about this run."""
        if self.run.files is not None:
            return "Finish the run with resume."
        if self.version and self.run.settled["incremental"]:
            return "Continue it with update."
        again = "Run the update again." if self.run.base else "Start it again."
        return f"Its input was in memory, so it cannot be resumed. {again}"


class Rejection(BaseModel):
    """The gate's last rejection. It outlasts its run, so that neither a kill nor a retry hides it."""

    message: str
    report: Report
    files: list[str] | None  # None if the model does not skip their rows, so that a retry judges them again
    missed_nights: int  # updates in a row that published nothing
    status: Literal["unreported", "reported", "dismissed"] = "unreported"


class Manifest(BaseModel):
    format: Literal["raysgns"] = "raysgns"
    format_version: int = FORMAT_VERSION
    generation: int = 0
    model: Version | None = None
    kept: list[Version] = []  # the other finished versions, by number. A rollback leaves some above the model's
    keep_versions: int = 2
    checkpoint: Checkpoint | None = None
    rejection: Rejection | None = None

    def numbered(self) -> dict[int, Version]:
        """Every finished version, oldest first."""
        return dict(sorted((each.number, each) for each in (*self.kept, self.model) if each and each.number))

    def versions(self) -> dict[str, Version]:
        """Every version that it names, by folder."""
        runs = (self.checkpoint, self.checkpoint and self.checkpoint.earlier)
        named = (self.model, *self.kept, *(checkpoint.version for checkpoint in runs if checkpoint))
        return {version.folder: version for version in named if version}


def find_manifest(folder: Location) -> Manifest | None:
    location = folder / MANIFEST
    with explaining(ModelError, f"read {location}"):
        try:
            location.fs.invalidate_cache()
            text = location.fs.cat_file(location.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
    try:
        content = json.loads(text)
        if not isinstance(content, dict) or content.get("format") != "raysgns":
            raise ModelError(f"{location} is not the manifest of a raysgns model.")
        if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
            raise ModelError(
                f"{folder} has format version {version}, but this release reads {FORMAT_VERSION}. Upgrade raysgns."
            )
        return Manifest.model_validate(migrations.upgrade_manifest(content))
    except migrations.MALFORMED as error:
        raise ModelError(f"{location} is damaged: {' '.join(str(error).split())[:200]}") from None


def version_numbered(folder: Location, manifest: Manifest, number: int) -> Version:
    numbered = manifest.numbered()
    if number not in numbered:
        kept = ", ".join(map(str, numbered)) or "none"
        raise ModelError(f"{folder} has no version {number!r}. It keeps {kept}. To keep more, raise keep_versions.")
    return numbered[number]


def read_manifest(folder: Location) -> Manifest:
    if (manifest := find_manifest(folder)) is None:
        advice = " raysgns.load_word2vec_format reads an export." * folder.name.endswith(".parquet")
        raise ModelError(f"There is no model at {folder}: it has no {MANIFEST}.{advice}")
    return manifest
