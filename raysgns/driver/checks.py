"""Refusing a run whose figures show that it cannot learn, or has not learnt."""

import logging

from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.errors import InputError, TrainingError
from raysgns.objectives import make_objective
from raysgns.options.objective_defaults import DEFAULTS
from raysgns.storage.report import Report

log = logging.getLogger("raysgns")

_LEAST_PAIRED_SHARE = 0.01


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


def check_not_diverged(state: RunState) -> None:
    settings = state.settings
    untrained_loss = make_objective(settings).untrained_loss
    if (loss := state.report.closing_loss()) is None or loss <= untrained_loss:
        return
    finding = f"loss ended at {loss:.4g}, and an untrained model's is under {untrained_loss:.4g}"
    # A trained model can be sure and wrong about new input, and a safe rate has not made it any worse.
    safe_rate = DEFAULTS[settings.objective].by_kind["train"].learning_rate
    if state.run.is_update and settings.learning_rate <= safe_rate:
        log.warning("The update's %s. Its input is at odds with what the model has learnt.", finding)
    else:
        raise TrainingError(f"Training diverged: its {finding}. The result was not saved. Lower learning_rate.")


def check_has_whole_events(report: Report) -> None:
    if report.events_read and not report.rows_read:
        raise InputError(
            f"None of the {report.events_read:,} events is whole: {report.events_without_group:,} have no group, "
            f"{report.events_without_time:,} no time and {report.events_without_item:,} no item. "
            "Check group_by, order_by and column."
        )
