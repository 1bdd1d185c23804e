"""How long each round is, and the learning rate in it. Neither ever depends on the clock or on live actors."""

import math

from raysgns.options.settings import Settings

# The most tokens for one thread in one round: some seconds of work. It bounds a worker's memory,
# the work lost with a worker, and the wait for a checkpoint.
MAX_THREAD_TOKENS = 1 << 24
# A round smaller than this is all overhead.
_FEWEST_TOKENS = 2_000
# Rows move furthest at the start, where merging errs most. So the first round is smaller than the
# rest, and rounds grow by this share of all that has been trained.
_GROWTH = 0.3


def rounds_a_run(workers: int) -> float:
    """The more other workers there are, the more of a round each one misses, so the shorter it must be."""
    return min(55, 5 * (workers - 1))


def _warm_up(workers: int) -> float:
    """How many times smaller than a full round the first one is."""
    return min(12, 3 * (workers - 1))


def next_fraction(fraction: float, shard_tokens: list[int], trained: int, horizon: int, threads: int) -> float:
    """Where in the epoch the round that starts at `fraction` ends. Every shard gives the same share of itself.

    `trained` is the tokens that the model has trained on in its life, and `horizon` that number at
    the end of this batch.
    """
    step = MAX_THREAD_TOKENS * threads / max(shard_tokens)
    workers = sum(tokens > 0 for tokens in shard_tokens)
    if workers > 1:
        full = horizon / rounds_a_run(workers)
        tokens = max(min(full, full / _warm_up(workers) + _GROWTH * trained), _FEWEST_TOKENS)
        step = min(step, tokens / sum(shard_tokens))
    rounds_left = math.ceil((1 - fraction) / step - 0.1)  # even steps, with no sliver at the end
    return 1.0 if rounds_left <= 1 else fraction + (1 - fraction) / rounds_left


def learning_rate(settings: Settings, progress: float | None, tokens: int, first_batch_tokens: int) -> float:
    """The rate after a run has trained on `tokens`, which is the share `progress` of it if that is known."""
    if settings.schedule == "linear":
        assert progress is not None
        return settings.learning_rate * max(1 - progress, 0)
    if settings.schedule == "inverse-time":
        return settings.learning_rate / (1 + tokens / (settings.schedule_tokens or first_batch_tokens))
    return settings.learning_rate
