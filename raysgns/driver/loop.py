"""The one training loop. Batch training is one batch, incremental training many, and an update more of them."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext

from raysgns.arrays import derive_seed
from raysgns.corpus.columns import INTEGER, STRING
from raysgns.corpus.source import Source, common_type
from raysgns.driver.admission import Counting
from raysgns.driver.batches import Batch, Feed
from raysgns.driver.dispatcher import Crew
from raysgns.driver.interrupts import Interrupted, Interrupts
from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import Servers
from raysgns.driver.progress import Observers
from raysgns.driver.rounds import Rounds
from raysgns.errors import InputError, TrainingError
from raysgns.locations import Location
from raysgns.protocol.messages import Runtime, ServerLostError
from raysgns.settings import DEFAULTS, TABLES, has_documents
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Store

log = logging.getLogger("raysgns")

# With no new checkpoint between them, this many lost servers are taken to be the run's own doing.
_MOST_RESTORES = 5
# AdaGrad's sum for a published vector. At its first value, the first few windows would overwrite the vector.
_PUBLISHED_EXPERIENCE = 1_000.0


class Coordinator:
    """Finishes the run that the store's checkpoint describes."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        base: Snapshot | None,
        feed: Feed,
        validation: Sequence[Source],
        observers: Observers,
        interrupts: Interrupts,
    ) -> None:
        self._runtime, self._config, self._store, self._base = runtime, runtime.config, store, base
        self._feed, self._validation, self._observers = feed, validation, observers
        self._interrupts, self._crew = interrupts, Crew(runtime, interrupts.check)
        self._saved_at = time.monotonic()  # a restore leaves it, or frequent losses would put every checkpoint off
        self._is_whole = False  # whether the servers and the ledger agree, so that a checkpoint can be written

    def run(self, started: float) -> None:
        """`started` is when the runtime was asked for, on the performance counter."""
        restores = Counter[int]()
        while True:
            self._ledger, self._is_whole = Ledger(self._store, self._base), False
            try:
                self._attempt(started)
                return
            except Interrupted:
                self._checkpoint_before_stopping()
                raise
            except ServerLostError as error:
                restores[self._store.manifest.generation] += 1
                if max(restores.values()) >= _MOST_RESTORES:
                    raise TrainingError(
                        f"Servers died {_MOST_RESTORES} times with no checkpoint between. The last one: {error}"
                    ) from None
            log.warning("A server was lost. Going back to the last checkpoint.")
            self._crew.events["servers_lost"] += 1
            started = time.perf_counter()
            with self._interrupts.allowed():
                self._runtime.restart_servers()

    def _attempt(self, started: float) -> None:
        ledger, position = self._ledger, self._ledger.position
        batches = self._feed.batches(position.batch)
        with self._interrupts.allowed():
            batch = next(batches, None)
            self._servers = self._start_servers(batch)
        ledger.add_seconds("start", time.perf_counter() - started)
        counting = Counting(self._config, self._feed, self._validation, self._crew, self._servers, ledger)
        while batch is not None and not ledger.report.stopped_early:
            self._train(counting, batch)
            if not ledger.report.stopped_early:
                position.batch, position.counted, position.epoch = position.batch + 1, False, 0
                with self._interrupts.allowed(), ledger.timing("read"):
                    batch = next(batches, None)
        self._check_trained()
        self._save(is_final=True)

    def _prepare(self, counting: Counting, batch: Batch) -> Rounds:
        self._is_whole = self._ledger.position.counted  # then reading it again changes nothing
        # A mini-batch is soon read, but a whole corpus may take too long to wait for.
        with nullcontext() if self._config.incremental else self._interrupts.allowed():
            shard_tokens = counting.prepare(batch)
        self._is_whole = True
        return Rounds(self._runtime, self._crew, self._servers, self._ledger, batch, shard_tokens)

    def _train(self, counting: Counting, batch: Batch) -> None:
        ledger, config = self._ledger, self._config
        rounds, prepared_epoch = self._prepare(counting, batch), ledger.position.epoch
        while not rounds.are_done and not ledger.report.stopped_early:
            if counting.replays and ledger.position.epoch != prepared_epoch:
                rounds, prepared_epoch = self._prepare(counting, batch), ledger.position.epoch
                continue
            # A round that is left halfway has changed no row, but may owe `patience` its held-out loss.
            self._is_whole = config.patience is None
            progress = rounds.train_one()
            self._is_whole = True
            is_stale = config.patience is not None and ledger.position.losses_since_lowest >= config.patience
            ledger.report.stopped_early = (
                self._observers.notify(progress, ends_epoch=ledger.position.fraction == 0) or is_stale
            )
            is_last = progress.done == 1 or ledger.report.stopped_early
            if (
                not is_last
                and ledger.report.loss is not None
                and time.monotonic() - self._saved_at >= config.checkpoint_seconds
            ):
                self._checkpoint()
            self._interrupts.check()
        if ledger.report.stopped_early and config.incremental and self._feed.files:
            log.warning(
                "The run ended early, in %s. Updates will take that file as trained.",
                self._feed.files[ledger.report.files_read - 1].url,
            )

    def _checkpoint(self) -> None:
        self._save(is_final=False)
        self._saved_at = time.monotonic()
        self._feed.release(self._ledger.position.batch)

    def _checkpoint_before_stopping(self) -> None:
        has_news = self._ledger.has_unsaved_work and self._ledger.report.loss is not None
        if has_news and self._is_whole and not self._interrupts.is_urgent:
            try:
                self._checkpoint()
            except ServerLostError:
                log.warning("A server was lost, and with it the work since the last checkpoint.")

    def _save(self, is_final: bool) -> None:
        self._ledger.add(self._crew.events)
        self._ledger.save(self._servers, is_final)
        self._crew.events.clear()

    def _start_servers(self, first: Batch | None) -> Servers:
        config, ledger = self._config, self._ledger
        if ledger.snapshot is None:
            sources = self._feed.sources or (first.sources if first else ())
            id_type = (common_type(sources, "id_type", None, "id") or INTEGER) if has_documents(config) else None
            servers = Servers(self._runtime, common_type(sources, "key_type", None, "key") or STRING, id_type)
            rate = DEFAULTS[config.objective, "train"].learning_rate if config.incremental else config.learning_rate
            ledger.state.document_rate = config.document_weight * (rate or 0) * has_documents(config)
            if config.initial_vectors:
                self._start_from_published(servers, Location.of(config.initial_vectors, config.storage_options))
            return servers
        servers = Servers.load(self._runtime, ledger.snapshot, with_frozen=ledger.is_resumed and config.freeze)
        if not ledger.is_resumed:
            before = ledger.snapshot.state().settled
            if any(
                before[name] != getattr(config, name)
                for name in ("min_count", "max_vocab_size", "ns_exponent", "unigram_table_size")
            ):
                servers.ask("vocabulary.reconsider")
            if config.decay < 1:
                servers.ask("vocabulary.decay", config.decay, derive_seed(config.seed, ledger.run_number))
                servers.ask_all("decay", config.decay)
            if config.freeze:
                servers.ask_all("freeze", TABLES[config.objective])
            ledger.set_landmarks(servers)
        return servers

    def _start_from_published(self, servers: Servers, location: Location) -> None:
        from raysgns.model.published import read_published

        repeats = 0
        for keys, vectors in read_published(location, servers.key_type, self._config.vector_size):
            changes, taken = servers.ask("vocabulary.adopt", keys)
            servers.apply(changes)
            servers.ask_all("seed_words", changes.started, vectors[taken], _PUBLISHED_EXPERIENCE)
            self._ledger.report.keys_added += len(taken)
            repeats += len(keys) - len(taken)
        if repeats:
            log.warning("%s repeats %d of its keys. The first vector of each is used.", location, repeats)
        if self._config.freeze:
            servers.ask_all("freeze", ("words",))  # the file has no context rows, so those must train
        self._ledger.set_landmarks(servers)

    def _check_trained(self) -> None:
        """A new model that never took a step would be a random one."""
        report, config = self._ledger.report, self._config
        if report.loss is not None or report.kind == "update":
            if (config.holdout or config.validation) and not report.held_out:
                log.warning("There is no held-out loss: no held-out row had two known tokens.")
            return
        if not report.rows_read:
            raise InputError("The input has no rows.")
        if not report.tokens_read:
            raise InputError(f"The input has no tokens: its {report.rows_read:,} rows are all null or empty.")
        if not report.tokens_trained:
            highest = self._servers.ask("vocabulary.highest_count")
            raise InputError(
                f"No key occurs min_count={config.min_count} times: the highest count is {highest}. "
                "Lower min_count, or add text."
            )
        raise InputError(
            "No row has two tokens to pair, once rare keys are left out and frequent ones subsampled. "
            "Check that rows hold whole texts; for a tiny input, set min_count=1 and sample=0."
        )
