"""Node vectors from a graph's edge list, by random walks, as in DeepWalk.

python examples/graph.py [EDGES] [--no-ray]
"""

import argparse

import numpy as np
import pyarrow as pa

import raysgns

WALKS_A_NODE = 10
WALK_LENGTH = 40

parser = argparse.ArgumentParser(description="Embed an undirected graph, and print some nodes' neighbours.")
parser.add_argument("edges", nargs="?", help="a file with two nodes a line and no header; by default a made-up graph")
parser.add_argument("--no-ray", action="store_true", help="train in this process")
arguments = parser.parse_args()
random = np.random.default_rng(0)

if arguments.edges:
    with open(arguments.edges, encoding="utf-8-sig") as lines:
        rows = (line.replace(",", " ").split() for line in lines if not line.startswith("#"))
        edges = np.array([row[:2] for row in rows if row])
else:  # ten clubs of 50 members, whose friends are mostly of their own club
    clubs = random.integers(10, size=(4_000, 1))
    clubs = np.where(random.random((4_000, 2)) < 0.95, clubs, random.integers(10, size=(4_000, 2)))
    edges = np.array([[f"club{club}-{random.integers(50)}" for club in pair] for pair in clubs])

# Node n's neighbours are targets[firsts[n] : firsts[n] + degrees[n]].
nodes, numbers = np.unique(edges, return_inverse=True)
sources = numbers.reshape(-1)
targets = numbers.reshape(-1, 2)[:, ::-1].reshape(-1)[np.argsort(sources)]
degrees = np.bincount(sources)
firsts = np.cumsum(degrees) - degrees

# All the walks take each step together.
steps = [np.tile(np.arange(len(nodes)), WALKS_A_NODE)]
while len(steps) < WALK_LENGTH:
    steps.append(targets[firsts[steps[-1]] + random.integers(degrees[steps[-1]])])
visits = pa.array(nodes.tolist(), pa.large_string()).take(np.stack(steps, axis=1).reshape(-1))
walks = pa.table({"walk": pa.FixedSizeListArray.from_arrays(visits, WALK_LENGTH)})

use_ray = False if arguments.no_ray else None  # None uses Ray only where there is a cluster
# The window is DeepWalk's. Shared negatives would blur a graph that has only a few communities.
model = raysgns.train(
    walks, vector_size=32, window=10, shared_windows=1, epochs=2, min_count=1, sample=0, use_ray=use_ray
)
for node in model.wv.index_to_key[:5]:
    print(f"{node}: {' '.join(key for key, _ in model.wv.most_similar(node, topn=5))}")
