"""The options that say what is learnt, and how."""

import math
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from pydantic import field_validator

from raysgns.errors import ConfigError
from raysgns.options.declaration import Lifetime, Need, Options, Path, option
from raysgns.options.objective_defaults import DEFAULTS, ObjectiveName
from raysgns.options.reading import FeatureReading, read_gap


def _objective(*names: ObjectiveName) -> Need:
    return Need(f"the objective {' or '.join(names)}", lambda config: config.objective in names)


def _by_objective(name: str, description: str, **traits: Any) -> Any:
    defaults = {objective: getattr(own, name) for objective, own in DEFAULTS.items()}
    others = (f"{objective} {value}" for objective, value in defaults.items() if value != defaults["sgns"])
    shown = "; ".join([str(defaults["sgns"]), *others])
    return option(lambda above: defaults[above.get("objective", "sgns")], description, shown_default=shown, **traits)


NAMED_TOKENIZERS = ("whitespace", "words")

_NEGATIVE_SAMPLING = _objective("sgns", "cbow")
_TIMED_NEXT_ITEM = Need(
    "the objective next-item with group_by and order_by, and without phrases",
    lambda config: config.objective == "next-item" and config.group_by and config.order_by and not config.phrases,
)
_SUBWORDS = Need("subwords, which max_n turns on", lambda config: config.max_n)


class Learning(Options):
    """The objective and its training."""

    objective: ObjectiveName = option(
        "sgns",
        "Skip-gram or CBOW with negative sampling, spherical word and document vectors, or next-item for recommend.",
        lifetime=Lifetime.MODEL,
        in_report=True,
    )
    vector_size: int = option(100, "Numbers in a vector.", ge=1, le=4_096, lifetime=Lifetime.MODEL, in_report=True)
    window: int = _by_objective(
        "window",
        "Greatest distance between a word and its context, or the items of a history that count.",
        ge=1,
        le=10_000,
        in_report=True,
    )
    backward_weight: float = option(
        1.0,
        "Skip-gram: the weight of a context that comes before its word. 0 looks forward only.",
        ge=0,
        le=1,
        needs=_objective("sgns"),
    )
    negative: int = _by_objective("negative", "Negative samples for each pair.", ge=1, le=1_000, in_report=True)
    sample: float = _by_objective(
        "sample", "Keys more frequent than this share are subsampled. 0 keeps all.", ge=0, lt=1, in_report=True
    )
    epochs: int | None = option(
        None,
        "Passes over the input.",
        ge=1,
        le=1_000_000,
        shown_default="5; spherical 10; next-item 7 with half_life; updates and incremental runs have their own",
        in_report=True,
    )
    seed: int = option(1, "Seed of every random choice.", ge=0, lt=2**63)
    shared_windows: int | None = option(
        None,
        "Skip-gram, CBOW: how many windows share each negative. Fewer are slower, and learn more in an epoch.",
        ge=1,
        le=16,
        shown_default="by kind of run",
        needs=_NEGATIVE_SAMPLING,
    )
    initial_norm: float = option(
        1,
        "Skip-gram, CBOW: the length of a new key's random context row. 0 is word2vec's start.",
        ge=0,
        le=10,
        needs=_NEGATIVE_SAMPLING,
    )
    score_offset: float | None = option(
        None,
        "Skip-gram, CBOW: what is taken from a dot product to give a pair's score.",
        ge=-20,
        le=20,
        shown_default="ln(negative)",
        lifetime=Lifetime.MODEL,
        needs=_NEGATIVE_SAMPLING,
    )
    learning_rate: float | None = option(
        None, "The rate at the start.", ge=0, le=1e6, shown_default="by objective and kind of run", in_report=True
    )
    schedule: Literal["linear", "constant", "inverse-time"] | None = option(
        None,
        "How the rate changes: down to 0, not at all, or as 1 / (1 + tokens / t0).",
        shown_default="by objective and kind of run",
        in_report=True,
    )
    schedule_tokens: int | None = option(
        None,
        "t0 of the inverse-time schedule: the tokens after which the rate has halved.",
        ge=1,
        shown_default="the tokens of the first batch",
        needs=Need("the schedule inverse-time", lambda config: config.schedule == "inverse-time"),
    )
    margin: float = option(0.15, "Spherical: the margin between words.", gt=0, le=2, needs=_objective("spherical"))
    document_margin: float = option(
        0.45, "Spherical: the margin between a document and words.", gt=0, le=2, needs=_objective("spherical")
    )
    document_weight: float = option(
        2,
        "Spherical: the weight of the documents' loss beside the words'.",
        gt=0,
        le=100,
        needs=_objective("spherical"),
    )
    concentration: float = option(
        9,
        "Next-item: what a cosine is multiplied by to give a score.",
        gt=0,
        le=50,
        lifetime=Lifetime.MODEL,
        needs=_objective("next-item"),
    )
    half_life: str | None = option(
        None,
        "Next-item: the age at which an event counts half, such as 6h or 30d.",
        needs=_TIMED_NEXT_ITEM,
        in_report=True,
    )
    count_blank_lines: bool = option(
        True,
        "Spherical: a blank line of a text file takes up a position, so that ids are line numbers.",
        lifetime=Lifetime.MODEL,
    )
    incremental: bool = option(False, "One pass in file order: count a mini-batch, train on it, go on.", in_report=True)
    batch_tokens: int = option(
        1_000_000,
        "Rough size of an incremental mini-batch. A row is never divided.",
        ge=1,
        needs=Need("an incremental run", lambda config: config.incremental),
    )

    @field_validator("half_life", mode="before")
    @classmethod
    def _is_a_length_of_time(cls, length: Any) -> str | None:
        if length is None or length == "":
            return None
        text = f"{length.total_seconds():f}s" if isinstance(length, timedelta) else str(length)
        with suppress(ValueError):
            if all(read_gap(text)):
                return text
        raise ValueError("a number above 0 with one of the units ms, s, m, h, d and w, such as 6h")

    @property
    def half_life_seconds(self) -> float:
        return read_gap(self.half_life)[0] if self.half_life else math.inf

    @property
    def has_documents(self) -> bool:
        return DEFAULTS[self.objective].has_documents


class Vocabulary(Options):
    """Which keys get a vector, and how often each is drawn as a negative."""

    min_count: int = option(5, "Keys seen fewer times than this get no vector.", ge=1, in_report=True)
    max_vocab_size: int | None = option(None, "Most keys kept. It also bounds the memory for counting.", ge=1)
    ns_exponent: float = _by_objective(
        "ns_exponent", "Negatives are drawn in proportion to count to this power.", ge=-1, le=1
    )
    unigram_table_size: int = option(100_000_000, "Most slots in the table of negatives.", ge=1, lt=2**31)


class Analysis(Options):
    """From a text to its keys."""

    tokenizer: Path | None = option(
        None,
        "How texts are split: whitespace, words, or the path of a Hugging Face tokenizer.json.",
        shown_default="by the text",
        lifetime=Lifetime.MODEL,
        needs=Need("a run without group_by, whose rows are texts", lambda config: not config.group_by),
    )
    word_boundaries: Literal["unicode", "letters"] = option(
        "unicode",
        "Where the tokenizer words cuts: by Unicode's rules, or at everything but letters, marks and digits.",
        lifetime=Lifetime.MODEL,
    )
    phrases: int = option(
        0, "Passes that join pairs of words into phrases, with _ between them.", ge=0, le=8, lifetime=Lifetime.MODEL
    )
    phrase_threshold: float = option(
        0.6,
        "The least normalised PMI of a pair that is joined.",
        gt=0,
        le=1,
        lifetime=Lifetime.MODEL,
        needs=Need("a run with phrases", lambda config: config.phrases),
    )

    @field_validator("tokenizer")
    @classmethod
    def _is_a_tokenizer(cls, name: str | None) -> str | None:
        if name not in (None, *NAMED_TOKENIZERS) and ".json" not in str(name).lower():
            raise ValueError("'whitespace', 'words' or the path of a .json file")
        return name

    @property
    def tokenizer_file(self) -> str | None:
        return None if self.tokenizer in NAMED_TOKENIZERS else self.tokenizer


class Bags(Options):
    """Subwords and side information: the pieces that keys share."""

    min_n: int = option(
        3, "Subwords: the fewest characters in an n-gram.", ge=1, le=32, lifetime=Lifetime.MODEL, needs=_SUBWORDS
    )
    max_n: int = option(
        0,
        "Subwords: the most characters in an n-gram. 0 is no subwords.",
        ge=0,
        le=32,
        lifetime=Lifetime.MODEL,
        needs=_NEGATIVE_SAMPLING,
    )
    bucket: int = option(
        2_000_000,
        "Subwords: n-grams are hashed into this many rows.",
        ge=1,
        lt=2**31,
        lifetime=Lifetime.MODEL,
        needs=_SUBWORDS,
    )
    features: Path | None = option(
        None,
        "A table of keys with their side information: the key first, then its values.",
        needs=_objective("sgns", "cbow", "next-item"),
        is_location=True,
    )
    features_options: dict[str, Any] | None = option(
        None,
        "Reading options for the table of features, where they differ from the input's. There, id_column names "
        "the keys, and column the features to use.",
        needs=Need("a run with features", lambda config: config.features),
    )

    @field_validator("features_options")
    @classmethod
    def _are_reading_options(cls, options: dict[str, Any] | None) -> dict[str, Any] | None:
        try:
            FeatureReading.of(options or {})
        except ConfigError as error:
            raise ValueError(f"reading options ({str(error).rstrip('.')})") from None
        return options or None

    @property
    def has_pieces(self) -> bool:
        return bool(self.max_n or self.features)
