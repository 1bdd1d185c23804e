"""Refusing a run whose figures show that it cannot learn, or has not learnt."""

import logging

import numpy as np

from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.errors import DIVERGED, InputError, TrainingError
from raysgns.objectives import make_objective
from raysgns.objectives.base import KEY_TABLES
from raysgns.options.objective_defaults import DEFAULTS
from raysgns.storage.report import Report

log = logging.getLogger("raysgns")

_LEAST_PAIRED_SHARE = 0.01
_MOST_SURPRISE = 20  # times an untrained model's loss: what no input gives a sound model
_HIGHEST_SCORE = 1_000  # in log odds
_LONGEST_ROWS = 256


def check_first_batch(state: RunState) -> None:
    """Before any training. The few pairs of a log that was not grouped would give a healthy loss."""
    report = state.report
    if report.robots:
        log.warning(
            "Leaving out %s events of %s group(s) so much larger than the others as to be taken for robots.",
            f"{report.events_of_robots:,}",
            f"{report.robots:,}",
        )
    # Elsewhere a lone token is of some use, or more input is to come. No pair at all has a message of its own.
    needs_pairs = not (state.run.is_update or state.settings.incremental or state.settings.has_documents)
    if needs_pairs and 0 < report.paired_share() < _LEAST_PAIRED_SHARE:
        raise InputError(report.lack_of_pairs())
    if report.paired_share() < 0.5:
        log.warning("%s", report.lack_of_pairs())


def check_trained(state: RunState, model: LiveModel) -> None:
    """A new model that never took a step would be a random one."""
    report = state.report
    settings = state.settings
    if state.position.loss is not None or state.run.is_update:
        if (settings.holdout or settings.validation) and state.position.lowest_loss is None:
            log.warning("There is no held-out loss: no held-out row had two known tokens.")
        return
    check_has_whole_events(report)
    if not report.rows_read:
        raise InputError("The input has no rows.")
    if not report.tokens_read:
        raise InputError(f"The input has no tokens: its {report.rows_read:,} rows are all null or empty.")
    if not state.position.tokens_trained:
        raise InputError(
            f"No key occurs min_count={settings.min_count} times: the highest count is {model.sizes().highest_count}. "
            "Lower min_count, or add text."
        )
    message = (
        "No row has two tokens to pair, once rare keys are left out and frequent ones subsampled. "
        "Check that rows hold whole texts; for a tiny input, set min_count=1 and sample=0."
    )
    if report.paired_share() < 0.5:
        message += f" {report.lack_of_pairs()}"
    raise InputError(message)


def check_closing_loss(state: RunState) -> None:
    """For a run that has trained all that it will."""
    settings = state.settings
    report = state.report
    untrained_loss = make_objective(settings).untrained_loss
    if (loss := report.closing_loss()) is None or loss <= untrained_loss:
        return
    finding = f"loss ended at {loss:.4g}, and an untrained model's is under {untrained_loss:.4g}"
    # A trained model can be sure and wrong about new input. That shows in the first round, or in any mini-batch.
    began_trained = state.run.is_update or settings.initial_vectors
    was_wrong_before = began_trained and (settings.incremental or loss <= 2 * report.curve[0].loss)
    is_rate_safe = settings.learning_rate <= DEFAULTS[settings.objective].by_kind["train"].learning_rate
    if not (was_wrong_before and is_rate_safe and loss <= _MOST_SURPRISE * untrained_loss):
        raise _diverged(f"its {finding}")
    log.warning("The run's %s. Its input is at odds with what the model has learnt.", finding)


def check_not_ruined(state: RunState, model: LiveModel) -> None:
    """Before any save, since a checkpoint can be loaded, and can become the model."""
    untrained_loss = make_objective(state.settings).untrained_loss
    if (loss := state.report.closing_loss()) is not None and loss > _MOST_SURPRISE * untrained_loss:
        raise _diverged(f"its loss reached {loss:.4g}, and an untrained model's is under {untrained_loss:.4g}")
    # A few keys can run away while the mean loss of all stays low.
    words, context = (model.longest(table, _LONGEST_ROWS).astype(np.float64) for table in KEY_TABLES)
    if not (np.isfinite(words).all() and np.isfinite(context).all()):
        raise TrainingError(DIVERGED)
    if (score := np.abs(words @ context.T).max(initial=0)) > _HIGHEST_SCORE:
        raise _diverged(f"some vectors have grown until a score reached {score:,.0f}")


def _diverged(finding: str) -> TrainingError:
    return TrainingError(f"Training diverged: {finding}. The result was not saved. Lower learning_rate.")


def check_has_whole_events(report: Report) -> None:
    if report.events_read and not report.rows_read:
        raise InputError(
            f"None of the {report.events_read:,} events is whole: {report.events_without_group:,} have no group, "
            f"{report.events_without_time:,} no time and {report.events_without_item:,} no item. "
            "Check group_by, order_by and column."
        )
