"""Exports in the programs that serve them. Those have an environment of their own, which CONTRIBUTING.md describes."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import topic_table, train

ROOT = Path(__file__).parents[1]
PYTHON = Path(os.environ.get("RAYSGNS_SERVICES", ROOT / ".venv-services"), "bin", "python")
pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="There is no environment with model2vec and spaCy.")

IN_MODEL2VEC = """
import importlib.util, json, sys
from model2vec import StaticModel
assert not any(map(importlib.util.find_spec, ["raysgns", "ray", "numba", "pyarrow"]))
texts = json.load(sys.stdin)
print(json.dumps([StaticModel.from_pretrained(folder).encode(texts).tolist() for folder in sys.argv[1:]]))
"""
IN_SPACY = """
import json, sys, numpy
given = json.load(sys.stdin)
class Table(dict):
    vectors = numpy.array(given["vectors"], numpy.float32)
    index_to_key = given["keys"]
wv = Table.fromkeys(given["keys"])
exec(given["manual"])
print(json.dumps([token.vector.tolist() for token in spacy.load("pipeline")("The London T0W0")]))
"""


@pytest.fixture(scope="module")
def model():
    return train((f"The {text}, in London." for text in topic_table(200)["text"].to_pylist()), tokenizer="words")


def serve(*arguments, given=None):
    """-I keeps this checkout off the path."""
    return subprocess.check_output([PYTHON, "-I", *arguments], input=json.dumps(given), text=True)


def test_model2vec_gives_the_vectors_of_infer_with_no_part_of_raysgns(model, tmp_path):
    texts = ["T0w0 and t1w1, in LONDON!", "t0w0 " * 600 + "t3w3 " * 600, "nothing known", ""]
    errors = {"float32": 1e-4, "float16": 2e-3, "int8": 1e-2}
    for dtype in errors:
        model.export(tmp_path / dtype, "model2vec", dtype=dtype)
    served = json.loads(serve("-c", IN_MODEL2VEC, *(tmp_path / dtype for dtype in errors), given=texts))
    for vectors, error in zip(served, errors.values(), strict=True):
        np.testing.assert_allclose(vectors, model.infer(texts), atol=error)


def test_spacy_finds_capitalised_words_by_the_manuals_code(model, tmp_path, monkeypatch):
    (manual,) = re.findall(r"```python\n(import spacy.*?)```", (ROOT / "docs/using.md").read_text(), re.DOTALL)
    given = {"manual": manual, "keys": model.wv.index_to_key, "vectors": model.wv.vectors.tolist()}
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(json.loads(serve("-c", IN_SPACY, given=given)), model.wv[["the", "london", "t0w0"]])
