"""A Ray Tune search for the window, scored by how often an item's neighbours are from its own aisle.

python examples/tune.py   (it needs `pip install "ray[tune]"`)
"""

import tempfile

import numpy as np
from ray import train, tune

import raysgns

RunConfig = getattr(tune, "RunConfig", train.RunConfig)  # it moved in Ray 2.43

# Made-up shoppers, who take three items from each of several aisles. Item 3007 is number 7 in aisle 3.
random = np.random.default_rng(1)
aisles = random.integers(1, 10, size=(300, 10)).repeat(3, axis=1)
sessions = (1_000 * aisles + random.integers(20, size=aisles.shape)).tolist()


def trial(options: dict[str, int], sessions: list[list[int]]) -> dict[str, float]:
    model = raysgns.train(sessions, vector_size=16, sample=0, **options)  # on the trial's own CPUs
    # Losses of different windows do not compare, so the score is a measure of the task.
    pairs = [(item, model.wv.most_similar(item, topn=1)[0][0]) for item in model.wv.index_to_key]
    return {"precision": float(np.mean([item // 1_000 == nearest // 1_000 for item, nearest in pairs]))}


with tempfile.TemporaryDirectory() as folder:
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(trial, sessions=sessions), {"cpu": 1}),
        param_space={"window": tune.grid_search([2, 30])},
        tune_config=tune.TuneConfig(metric="precision", mode="max"),
        run_config=RunConfig(storage_path=folder, verbose=0),
    ).fit()
    best = results.get_best_result()
    print(f"Best window: {best.config['window']}, with a precision of {best.metrics['precision']:.2f}")
