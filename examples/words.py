"""Word vectors from Python's own help topics: train, query, export.

python examples/words.py [--no-ray]
"""

import argparse
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa

import raysgns

parser = argparse.ArgumentParser(description="Train word vectors, query them and export them.")
parser.add_argument("--no-ray", action="store_true", help="train in this process")
use_ray = False if parser.parse_args().no_ray else None  # None uses Ray only where there is a cluster

# With your own data, give a path or a URL in place of this table. So small a corpus needs many epochs.
texts = pa.table({"text": list(topics.values())})
model = raysgns.train(texts, tokenizer="words", vector_size=32, epochs=20, use_ray=use_ray)
print(model.report.summary())

words = ["integer", "exception", "loop"]
for word, neighbours in zip(words, model.wv.most_similar(queries=words, topn=5), strict=True):
    print(f"{word}: {', '.join(key for key, _ in neighbours)}")
print("The odd one out:", model.wv.doesnt_match(["try", "except", "finally", "integer"]))

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "words.txt")
    model.export(path, format="word2vec")
    print(f"The word2vec export has {path.stat().st_size:,} bytes.")
