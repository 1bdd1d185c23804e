"""How far an update moved the most frequent keys, which are its landmarks."""

import numpy as np
import pyarrow as pa

from raysgns.driver.live_model import LEADING_KEYS, LiveModel
from raysgns.driver.run_state import RunState
from raysgns.evaluation.spaces import paired_cosines, places_among
from raysgns.storage.figures import Drift

LANDMARKS = "landmarks.parquet"  # in a checkpoint


def first_landmarks(state: RunState, model: LiveModel, features: pa.Table | None) -> pa.Table | None:
    """The vectors that the run began with. None if it began with none."""
    snapshot = state.snapshot
    if snapshot and state.is_resumed:
        return snapshot.table(LANDMARKS) if LANDMARKS in snapshot.version.files else None
    if not (snapshot or state.settings.initial_vectors):
        return None
    keys, vectors = model.word_vectors(model.leading_keys, LEADING_KEYS, features)
    return pa.table({"key": keys, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])})


def measure_drift(model: LiveModel, landmarks: pa.Table, features: pa.Table | None) -> Drift | None:
    keys, now = model.word_vectors(landmarks["key"].combine_chunks(), LEADING_KEYS, features)
    if not len(keys):
        return None
    kept = landmarks["vector"].take(places_among(keys, landmarks["key"].combine_chunks())).combine_chunks()
    cosines = paired_cosines(now, kept.flatten().to_numpy().reshape(now.shape))
    return Drift(keys=len(keys), mean_cosine=float(cosines.mean()), lowest_tenth=float(np.percentile(cosines, 10)))
