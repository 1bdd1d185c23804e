"""The first half of a batch: read it, count it, and give its new keys and documents their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raysgns.corpus.inputs import Batch
from raysgns.corpus.plan import number_rows
from raysgns.driver.batches import ADMITTING, Planner
from raysgns.driver.dispatcher import Dispatcher, Job
from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import LiveModel
from raysgns.protocol.actors import Catalogue, Worker
from raysgns.protocol.client import Parcel, Payload, Ref
from raysgns.protocol.messages import Assignment, ShardPlan, ShardReport


@dataclass
class Admission:
    """After a resume the batch is in the model already. It is then read again, and nothing is counted."""

    planner: Planner
    dispatcher: Dispatcher
    model: LiveModel
    ledger: Ledger

    def prepare(self, batch: Batch) -> list[int]:
        """Returns the tokens that each shard has to train on."""
        ledger, model = self.ledger, self.model
        is_new = not ledger.position.counted
        with ledger.timing("read"):
            plans = self.planner.deal(batch, model.key_type, model.id_type)
            self.dispatcher.begin_batch(plans)
            reports = self._on_every_shard(Worker.read, plans, Catalogue.count_keys if is_new else None)
        with ledger.timing("count"):
            if is_new:
                changes = model.catalogue.ask(Catalogue.admit_keys, self.planner.seed(ADMITTING))
                model.apply(changes)
                ledger.add(keys_added=len(changes.started), keys_evicted=len(changes.freed))
            spans = [entry for report in reports for entry in report.spans]
            rows = sum(span.rows for span, _ in spans)
            origins = number_rows((span for span, _ in spans), ledger.state.rows_read - (0 if is_new else rows))
            plans = self.planner.with_replay(plans, origins, sum(tokens for _, tokens in spans))
            self.dispatcher.revise(plans)
            admits_documents = is_new and model.id_type is not None
            bound = self._on_every_shard(Worker.bind, plans, Catalogue.count_documents if admits_documents else None)
            if admits_documents:
                changes, repeated, removed = model.catalogue.ask(Catalogue.admit_documents)
                model.apply(changes, ("documents",))
                ledger.add(documents_added=len(changes.started), documents_repeated=repeated, documents_removed=removed)
            if is_new:
                for report in (*reports, *bound):
                    ledger.add(**report.tallies)
                self.planner.remember(spans, origins)
        shard_tokens = [report.tokens for report in bound]
        ledger.end_counting(rows if is_new else 0, sum(shard_tokens))
        return shard_tokens

    def _on_every_shard(
        self,
        method: Callable[[Worker, Assignment], Parcel[ShardReport, Payload]],
        plans: Sequence[ShardPlan],
        counter: Callable[[Catalogue, Payload], None] | None,
    ) -> list[ShardReport]:
        """Runs a worker's method, and hands its payload to a method of the catalogue."""

        def deliver(shard: int, payloads: Sequence[Ref[Payload]]) -> None:
            if counter:
                self.model.catalogue.deliver(counter, payloads[0]).result()

        jobs = {shard: Job((), sum(split.weight for split in plan.splits)) for shard, plan in enumerate(plans)}
        return self.dispatcher.run(method, jobs, 1, deliver)
