"""Document vectors for Python's own help topics: search them by word, by document and by a new text.

python examples/documents.py [--no-ray]
"""

import argparse
from pydoc_data.topics import topics

import pyarrow as pa

import raysgns

parser = argparse.ArgumentParser(description="Train word and document vectors together, and search the documents.")
parser.add_argument("--no-ray", action="store_true", help="train in this process")
use_ray = False if parser.parse_args().no_ray else None  # None uses Ray only where there is a cluster

pages = pa.table({"name": list(topics), "text": list(topics.values())})
model = raysgns.train(
    pages, objective="spherical", id_column="name", tokenizer="words", vector_size=50, epochs=20, use_ray=use_ray
)


def show(title: str, neighbours: list[tuple[str | int, float]]) -> None:
    print(f"{title}:", *(key for key, _ in neighbours[:5]))


show("Pages like 'while'", model.dv.most_similar("while"))
show("Pages about 'exception'", model.dv.most_similar(model.wv["exception"]))
show("Words for the page 'import'", model.wv.most_similar(model.dv["import"]))

(question,) = model.infer(["How do I set a breakpoint and step through a program in the debugger?"])
show("Pages for a question", model.dv.most_similar(question))
