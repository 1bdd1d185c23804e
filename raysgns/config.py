"""Every option, declared once. Keywords, YAML keys, flags and docs/options.md all come from here."""

import codecs
import json
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import fsspec
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError, field_validator
from pydantic.fields import FieldInfo

from raysgns.errors import ConfigError, did_you_mean
from raysgns.objectives import OBJECTIVES, ObjectiveName

# These describe where a run happens. An update does not inherit them.
MOST_SERVERS = 256
MACHINE_OPTIONS = frozenset({"num_workers", "threads", "num_servers", "address", "use_ray", "storage_options"})
# These describe one run's circumstances, so an update does not inherit them either.
ONE_RUN_OPTIONS = frozenset({"initial_vectors", "align_to", "overwrite", "gate", "retry_rejected"})
# These may hold credentials.
NEVER_STORED = frozenset({"storage_options"})

# What gensim, fastText and Spark call things, as docs/migrating.md has it. A near spelling here would mislead.
_ELSEWHERE = {
    "workers thread": "Use threads. num_workers is something else: the number of shards, by default one a machine.",
    "alpha minalpha lr stepsize": "Use learning_rate and schedule, and start from their defaults: the scale differs.",
    "sg model": "Use objective: sgns, the default, is skip-gram, and cbow is CBOW.",
    "cbowmean": "Leave it out: the objective cbow always takes the mean.",
    "hs loss": "Leave it out: there is only negative sampling, and no hierarchical softmax.",
    "minn": "Use min_n, and max_n to turn subwords on.",
    "maxn": "Use max_n.",
    "wordngrams": "For subwords, set max_n. To join words, set phrases.",
    "threshold scoring connectorwords": "Use phrases and phrase_threshold, and start from the default threshold.",
    "neg": "Use negative.",
    "t": "Use sample.",
    "pretrainedvectors": "Use initial_vectors.",
    "lrupdaterate saveoutput": "Leave it out: the rate follows schedule, and context vectors are always saved.",
    "dm dbowwords": "For document vectors, set objective to spherical.",
    "size dim": "Use vector_size.",
    "iter maxiter epoch": "Use epochs.",
    "ws windowsize": "Use window.",
    "maxfinalvocab": "Use max_vocab_size.",
    "computeloss": "Leave it out: the loss is always in the report.",
    "callbacks": "Pass a function as on_round or on_epoch.",
    "sentences corpusfile documents": "Give the input as the first argument.",
    "inputcol": "Use column.",
    "numpartitions": "Use num_workers.",
    "maxsentencelength batchwords": "Leave it out: a row may have any length.",
}

_UNIT_SECONDS = {
    "ms millisecond": 0.001,
    "s sec second": 1,
    "m min minute": 60,
    "h hour": 3_600,
    "d day": 86_400,
    "w week": 604_800,
}

_Path = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]


def read_gap(text: str) -> tuple[float, bool]:
    """The length of a session_gap, and whether it has a unit. If so, the length is in seconds."""
    if parts := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)", text):
        if not parts[2]:
            return float(parts[1]), False
        for names, seconds in _UNIT_SECONDS.items():
            if parts[2] in names.split() or parts[2].removesuffix("s") in names.split()[1:]:
                return float(parts[1]) * seconds, True
    raise ValueError("a number with one of the units ms, s, m, h, d and w, such as 30m, or with none")


def _option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def _by_objective(attribute: str, description: str, **limits: Any) -> Any:
    defaults = {name: getattr(objective, attribute) for name, objective in OBJECTIVES.items()}
    return Field(
        default_factory=lambda options: defaults[options.get("objective", "sgns")],
        description=description,
        json_schema_extra={"shown_default": "; ".join(f"{n} {v}" for n, v in defaults.items()).removeprefix("sgns ")},
        **limits,
    )


def _chosen(shown_default: str, description: str, **limits: Any) -> Any:
    """An option that the run chooses when it is left as None."""
    return Field(None, description=description, json_schema_extra={"shown_default": shown_default}, **limits)


class Config(BaseModel):
    """The options of a run, as the user gave them. See docs/options.md."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    objective: ObjectiveName = _option(
        "sgns", "Skip-gram or CBOW with negative sampling, or spherical word and document vectors."
    )
    vector_size: int = _option(100, "Numbers in a vector.", ge=1, le=4_096)
    window: int = _by_objective("default_window", "Greatest distance between a word and its context.", ge=1, le=10_000)
    backward_weight: float = _option(
        1.0, "Skip-gram: the weight of a context that comes before its word. 0 looks forward only.", ge=0, le=1
    )
    negative: int = _by_objective("default_negative", "Negative samples for each pair.", ge=1, le=1_000)
    min_count: int = _option(5, "Keys seen fewer times than this get no vector.", ge=1)
    sample: float = _option(1e-3, "Keys more frequent than this share are subsampled. 0 keeps all.", ge=0, lt=1)
    ns_exponent: float = _option(0.75, "Negatives are drawn in proportion to count to this power.", ge=-1, le=1)
    epochs: int | None = _chosen(
        "5; spherical 10; updates and incremental runs have their own", "Passes over the input.", ge=1, le=1_000_000
    )
    seed: int = _option(1, "Seed of every random choice.", ge=0, lt=2**63)
    shared_windows: int | None = _chosen(
        "by kind of run",
        "Skip-gram, CBOW: how many windows share each negative. Fewer are slower, and learn more in an epoch.",
        ge=1,
        le=16,
    )
    initial_norm: float = _option(
        1, "Skip-gram, CBOW: the length of a new key's random context row. 0 is word2vec's start.", ge=0, le=10
    )
    score_offset: float | None = _chosen(
        "ln(negative)", "Skip-gram, CBOW: what is taken from a dot product to give a pair's score.", ge=-20, le=20
    )
    learning_rate: float | None = _chosen("by objective and kind of run", "The rate at the start.", ge=0, le=1e6)
    schedule: Literal["linear", "constant", "inverse-time"] | None = _chosen(
        "by objective and kind of run", "How the rate changes: down to 0, not at all, or as 1 / (1 + tokens / t0)."
    )
    schedule_tokens: int | None = _chosen(
        "the tokens of the first batch",
        "t0 of the inverse-time schedule: the tokens after which the rate has halved.",
        ge=1,
    )
    unigram_table_size: int = _option(100_000_000, "Most slots in the table of negatives.", ge=1, lt=2**31)
    margin: float = _option(0.15, "Spherical: the margin between words.", gt=0, le=2)
    document_margin: float = _option(0.45, "Spherical: the margin between a document and words.", gt=0, le=2)
    document_weight: float = _option(2, "Spherical: the weight of the documents' loss beside the words'.", gt=0, le=100)

    min_n: int = _option(3, "Subwords: the fewest characters in an n-gram.", ge=1, le=32)
    max_n: int = _option(0, "Subwords: the most characters in an n-gram. 0 is no subwords.", ge=0, le=32)
    bucket: int = _option(2_000_000, "Subwords: n-grams are hashed into this many rows.", ge=1, lt=2**31)
    features: _Path | None = _option(
        None, "A table of keys with their side information: the key first, then its values."
    )
    phrases: int = _option(0, "Passes that join pairs of words into phrases, with _ between them.", ge=0, le=8)
    phrase_threshold: float = _option(0.6, "The least normalised PMI of a pair that is joined.", gt=0, le=1)

    incremental: bool = _option(False, "One pass in file order: count a mini-batch, train on it, go on.")
    batch_tokens: int = _option(1_000_000, "Rough size of an incremental mini-batch. A row is never divided.", ge=1)
    replay: float = _option(0, "In an update, earlier tokens read again for each new one.", ge=0)
    strict: bool = _option(
        False, "An update stops with an error at a trained file that has changed, and does not skip it."
    )
    max_vocab_size: int | None = _option(None, "Most keys kept. It also bounds the memory for counting.", ge=1)
    decay: float = _option(1, "An update first multiplies the earlier counts by this.", gt=0, le=1)
    expire_after: int | None = _option(
        None,
        "Evict the keys and documents that this many updates in a row have not seen. A stream counts its mini-batches.",
        ge=1,
        lt=2**31,
    )
    freeze: bool = _option(False, "Keep the existing vectors as they are, and train only new keys.")
    initial_vectors: _Path | None = _option(None, "A word2vec or GloVe file whose vectors a new model starts from.")
    align_to: _Path | None = _option(None, "A model into whose space the finished one is turned. No score changes.")

    column: str | None = _chosen("text, or the only one that would do", "The column of text, token lists or items.")
    id_column: str | None = _chosen("a row's position", "The column of document ids.")
    group_by: tuple[str, ...] | None = _option(
        None, "For one event a row: the column, or columns, whose events make one sequence."
    )
    order_by: str | None = _chosen("the order of the rows", "The column of times or numbers that orders events.")
    session_gap: str | None = _option(
        None, "A longer pause ends a sequence: 30m, 12h, or a plain number in the units of order_by."
    )
    tokenizer: Literal["whitespace", "words"] = _option(
        "whitespace", "Split text at white space, or into lower-cased runs of letters, marks and digits."
    )
    input_format: Literal["parquet", "text", "jsonl", "csv", "tsv"] | None = _chosen(
        "by file name", "The format of the input files."
    )
    encoding: str = _option("utf-8", "Encoding of text, JSON Lines, CSV and TSV files.")
    delimiter: str | None = _chosen("comma; tab for TSV", "The character between the fields of CSV and TSV files.")
    escape_character: str | None = _chosen(
        "none: quotes are doubled", "What stands before a quote inside a quoted CSV field. Spark writes a backslash."
    )

    holdout: float = _option(0, "Share of the rows kept out of training, to measure the loss on.", ge=0, le=0.5)
    validation: _Path | None = _option(None, "A file, folder or glob to measure the held-out loss on.")
    patience: int | None = _option(None, "Stop after this many held-out losses in a row that are no new low.", ge=1)

    keep_versions: int = _option(1, "Finished versions kept in the model's folder, the current one among them.", ge=1)
    max_loss_rise: float | None = _option(
        None, "Reject an update whose held-out loss is above the current model's by more than this share.", ge=0
    )
    max_surprise: float | None = _option(
        None,
        "Reject new rows on which the current model's loss is above its held-out loss by more than this share.",
        ge=0,
    )
    max_drift: float | None = _option(
        None, "Reject an update that leaves the frequent keys a mean cosine below 1 less this.", ge=0, le=2
    )
    score_tests: dict[str, JsonValue] | None = _option(
        None, "Keywords of evaluate, such as {pairs: men.txt}. Reject an update that scores worse on them."
    )
    max_score_drop: float = _option(0.01, "How far each score of score_tests may fall in one update.", ge=0)
    gate: bool = _option(True, "Turn it off to publish one update whatever its loss, drift and scores.")
    retry_rejected: bool = _option(False, "Train the input's files that a gate or a rollback has rejected.")

    num_workers: int | None = _chosen(
        "by the nodes' free CPUs: one a node where they are alike",
        "Shards of the corpus. One actor is asked for each.",
        ge=1,
        le=4_096,
    )
    threads: int | None = _chosen(
        "a worker's share of the CPUs of its node, container or caller", "Threads of each worker.", ge=1, le=1_024
    )
    num_servers: int | None = _chosen(
        "up to one for each node that is not spot, by the workers and the model's size",
        "Parameter servers that the rows are dealt over.",
        ge=1,
        le=MOST_SERVERS,
    )
    checkpoint_seconds: float = _option(300, "Least time between checkpoints. 0 is every round.", ge=0)
    use_ray: bool | None = _chosen(
        "on with a connection, an address, a running cluster, or several workers or servers",
        "Run on Ray, or else in this process.",
    )
    address: str | None = _chosen("the running cluster, or a new local one", "Address of the Ray cluster.")
    storage_options: dict[str, Any] | None = _option(None, "Options for fsspec. Never stored or shown.", repr=False)
    overwrite: bool = _option(
        False, "Let a new model replace work that cannot be done again, such as updates or a stream."
    )

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            problems = [
                _explain(problem) for problem in error.errors() if problem["type"] != "default_factory_not_called"
            ]
            raise ConfigError(" ".join(problems)) from None  # pydantic's own text could show credentials

    @field_validator("encoding")
    @classmethod
    def _is_known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)  # refuses codecs that are not for text, such as hex
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("an encoding that Python knows, such as utf-8, cp1252 or utf-16") from None

    @field_validator("delimiter", "escape_character")
    @classmethod
    def _is_one_character(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '\r\n"'):
            raise ValueError("one ASCII character other than a quote or a line break, or 'tab'")
        return delimiter

    @field_validator("group_by", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> Any:
        """An empty name turns the option off, which a flag could not say otherwise."""
        names = [names] if isinstance(names, str | int) else names
        if not isinstance(names, list | tuple | None):
            raise ValueError("a column's name, or a list of those")
        return tuple(name for name in names or () if name != "") or None

    @field_validator("session_gap", mode="before")
    @classmethod
    def _is_a_gap(cls, gap: Any) -> str | None:
        if gap is None or gap == "":
            return None
        text = f"{gap.total_seconds():f}s" if isinstance(gap, timedelta) else str(gap)
        read_gap(text)
        return text

    @field_validator("score_tests", mode="before")
    @classmethod
    def _as_json(cls, tests: Any) -> Any:
        """They are stored for later updates."""
        try:
            return json.loads(json.dumps(tests, default=os.fspath))
        except TypeError:
            raise ValueError("a mapping of evaluate's keywords, whose tests are in files") from None

    def given(self) -> dict[str, Any]:
        """The options that were set, as opposed to left at their defaults."""
        return {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}

    def replacing(self, **options: Any) -> Self:
        return type(self)(**(self.given() | options))


def gather_options(
    config: Config | str | os.PathLike[str] | tuple[str, ...] | None, keywords: Mapping[str, Any]
) -> Config:
    """A Config or YAML files, of which the later win, with keywords laid over it."""
    if config is None or isinstance(config, Config):
        return (config or Config()).replacing(**keywords)
    options: dict[str, Any] = {}
    for path in config if isinstance(config, tuple | list) else [config]:
        options |= _read_yaml(os.fspath(path), (options | dict(keywords)).get("storage_options") or {})
    return Config(**options | dict(keywords))


def advice_on(unknown: str) -> str:
    """A sentence to append to the refusal of an option, or nothing."""
    name = unknown.lower().replace("_", "").replace("-", "")
    return next((f" {advice}" for names, advice in _ELSEWHERE.items() if name in names.split()), "")


def allowed_values(field: FieldInfo) -> str:
    """An option's range in words; empty when it has none."""
    words = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
    limits = [
        (word, getattr(limit, key)) for limit in field.metadata for key, word in words.items() if hasattr(limit, key)
    ]
    return " and ".join(f"{word} {value:,}".removesuffix(".0") for word, value in limits)


def shown_default(field: FieldInfo) -> str:
    if isinstance(field.json_schema_extra, dict):
        return str(field.json_schema_extra["shown_default"])
    if isinstance(field.default, bool):
        return "on" if field.default else "off"
    return "none" if field.default is None else str(field.default)


def _explain(problem: Any) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f"There is no option {name!r}.{advice_on(name) or did_you_mean(name.lower(), Config.model_fields)}"
    if problem["type"].startswith(("greater_than", "less_than")):
        wanted = allowed_values(Config.model_fields[name])
    else:
        wanted = problem["msg"].removeprefix("Input should be ").removeprefix("Value error, ")
    return f"{name} must be {wanted}" + ("." if name in NEVER_STORED else f", not {problem['input']!r}.")


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [str(key.value) for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.MarkedYAMLError(problem=f"{repeated[0]} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """Leaves each value's type to its option. YAML would read a column 010 as 8, and a column no as false."""
        for _, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(value, yaml.ScalarNode) and value.tag.endswith((":int", ":float", ":bool", ":timestamp")):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_document(node)


def _read_yaml(path: str, storage_options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        with fsspec.open(path, "rb", **storage_options) as file:
            options = yaml.load(file, _UniqueKeyLoader)  # from a stream, errors quote no line, and so no credential
    except (OSError, ImportError, ValueError, yaml.YAMLError) as error:
        advice = ". Write UTF-8 lines of the form 'option: value', with plain spaces and no tabs."
        reason = " ".join(str(error).split()) + advice * isinstance(error, yaml.YAMLError)
        raise ConfigError(f"Cannot read the configuration {path}: {reason}") from None
    if not isinstance(options, dict | None):
        raise ConfigError(f"{path} must hold lines of the form 'option: value'.")
    return {str(name): value for name, value in (options or {}).items()}
