"""A folder that model2vec loads: a tokenizer, and a table whose plain mean over a text's tokens is `infer`'s vector."""

import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.text.as_json import in_first_format, word_level
from raysgns.data.text.words import IDEOGRAPHS, UNSPACED_ALPHABETS
from raysgns.errors import ModelError
from raysgns.files.location import Location
from raysgns.model.formats.export import creating, runs_of_rows
from raysgns.model.inference.means import MeanInferrer
from raysgns.model.recommending.histories import takes_histories
from raysgns.model.stored import narrowed
from raysgns.model.version import ModelVersion

_UNKNOWN = "[unknown word]"  # no tokenizer leaves a space in a token
_TYPE_NAMES = {"float32": "F32", "float16": "F16", "int8": "I8"}
# Up to this share of the tokens, words that only ICU can cut are quotations and names.
_STRAY_SHARE = 0.001
# With these, sentence-transformers loads the folder too.
_MODULES = [
    {"idx": 0, "name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"},
    {"idx": 1, "name": "1", "path": "1_Normalize", "type": "sentence_transformers.models.Normalize"},
]


def write_model2vec(version: ModelVersion, folder: Location, dtype: str, limit: int | None) -> None:
    if obstacle := _obstacle(version):
        raise ModelError(f"model2vec would not give this model's vectors: {obstacle}")
    tokenizer, places = _tokenizer(version, version.table("words").key_array[:limit])
    size = version.config.vector_size
    # By default, model2vec would read only a text's first 512 tokens.
    config = {"model_type": "model2vec", "hidden_dim": size, "normalize": True, "max_length": None}
    inferrer = version.inferrer
    assert isinstance(inferrer, MeanInferrer)
    # None takes the place of an earlier file until all are written.
    with (
        creating(folder / "config.json") as config_file,
        creating(folder / "modules.json") as modules_file,
        creating(folder / "tokenizer.json") as tokenizer_file,
        creating(folder / "model.safetensors") as tensors_file,
    ):
        for file, content in ((config_file, config), (modules_file, _MODULES), (tokenizer_file, tokenizer)):
            file.write(json.dumps(content, ensure_ascii=False).encode())
        for piece in _safetensors(inferrer, places, size, dtype):
            tensors_file.write(piece)


def _obstacle(version: ModelVersion) -> str | None:
    """Why a plain mean over a tokenizer's fixed vocabulary cannot stand for the model, and what to do."""
    config = version.config
    words = version.table("words")
    if config.has_documents:
        return "the spherical objective trains each text's vector, and model2vec takes a mean. Use skip-gram for it."
    if takes_histories(config, version.key_type):
        return "this is a model of items, and model2vec reads text. Export the table candidates to parquet."
    if config.max_n:
        return "it cannot make unknown words of subwords. Export to parquet with subwords, or train without max_n."
    if words.pieces:
        return "it cannot make keys of features. Export to parquet, or train without features."
    if version.analyzer.phrases:
        return "its tokenizer cannot join phrases. Export to parquet, or train without phrases."
    tokenizer = version.analyzer.tokenizer
    if tokenizer.splits_at_spaces and len(spaced := words.key_array.filter(pc.match_substring(words.key_array, " "))):
        return f"it splits text at spaces, and so would never find a key such as {spaced[0].as_py()!r:.60}."
    if tokenizer.name == "words" and tokenizer.word_boundaries == "unicode":
        are_unspaced = np.asarray(pc.match_substring_regex(words.key_array, f"[{IDEOGRAPHS}{UNSPACED_ALPHABETS}]"))
        if words.counts[are_unspaced].sum() > _STRAY_SHARE * words.counts.sum():
            return "it has no dictionary to cut Chinese, Thai or the like. Train with a tokenizer.json as tokenizer."
    return None


def _tokenizer(version: ModelVersion, keys: pa.Array) -> tuple[dict[str, Any], Array]:
    """The content of tokenizer.json, and for each of its ids the place of its key, or -1."""
    tokenizer = version.analyzer.tokenizer
    if tokenizer.definition is None:
        content = word_level(tokenizer, keys.to_pylist(), _UNKNOWN, *version.speller.habits)
        return content, np.append(np.arange(len(keys)), -1)
    if (converted := in_first_format(tokenizer.definition)) is None:
        raise ModelError(
            "model2vec cannot read this model's tokenizer.json, which tokenizers 1.0 or later has saved. "
            "Train with the file as it was published, or as an earlier version of tokenizers saves it."
        )
    return converted, pc.index_in(tokenizer.vocabulary, keys).fill_null(-1).to_numpy()


def _safetensors(inferrer: MeanInferrer, places: Array, size: int, dtype: str) -> Iterator[bytes]:
    """A token with no key gets zeros, which change no direction. model2vec multiplies a row by its `weights`."""
    end = len(places) * size * np.dtype(dtype).itemsize
    header = {"embeddings": {"dtype": _TYPE_NAMES[dtype], "shape": [len(places), size], "data_offsets": [0, end]}}
    if dtype == "int8":
        header["weights"] = {"dtype": "F32", "shape": [len(places)], "data_offsets": [end, end + 4 * len(places)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield struct.pack("<Q", len(text)) + text
    weights = []
    for run in runs_of_rows(len(places), size):
        rows = np.zeros((len(places[run]), size), np.float32)
        have_keys = places[run] >= 0
        rows[have_keys] = inferrer.folded(places[run][have_keys])
        values, scales = narrowed(rows, dtype)
        yield values.tobytes()
        if scales is not None:
            weights.append(scales.tobytes())
    yield from weights
