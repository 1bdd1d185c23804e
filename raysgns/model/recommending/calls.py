"""`Model.recommend`, and `Model.infer` of histories: from keys to places, and back."""

from typing import Any

from raysgns.arrays import Array
from raysgns.model.recommending.histories import read_histories, read_history
from raysgns.model.recommending.recommender import Wishes
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config


def recommend(version: ModelVersion, history: Any, histories: Any, allow: Any, exclude: Any, wishes: Wishes) -> Any:
    """A list for the one `history`, or one for each of the `histories`."""
    candidates = version.table("candidates")
    keys = candidates.lookup
    if histories is None:
        asked = [read_history(history, keys)]
    else:
        asked = list(read_histories(histories, candidates, version.config))
    found = version.recommender.best(asked, keys.filters(allow, exclude, len(asked)), wishes)
    results = [keys.with_scores(*ranked) for ranked in found]
    return results[0] if histories is None else results


def infer_histories(version: ModelVersion, histories: Any, config: Config, popularity: float) -> Array:
    return version.scoring.queries.vectors(read_histories(histories, version.table("candidates"), config), popularity)
