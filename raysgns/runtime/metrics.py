"""A run's figures, for Ray's Prometheus endpoint."""

from ray.util.metrics import Counter, Gauge

from raysgns.protocol.runtime import Metrics

_GAUGES = {
    "tokens_per_second": "Tokens trained a second in the last round.",
    "loss": "Mean loss in the last round.",
    "round_seconds": "Length of the last round.",
    "workers_alive": "Worker actors that are up.",
}


class MetricsBoard:
    def __init__(self, run: str) -> None:
        self._run = {"run": run}
        self._gauges = {name: Gauge(f"raysgns_{name}", text, ("run",)) for name, text in _GAUGES.items()}
        self._bytes = Counter("raysgns_bytes_moved", "Bytes pulled and pushed.", ("run",))
        self._uses = Counter("raysgns_worker_seconds", "The mean worker's time in rounds, by its use.", ("run", "use"))

    def publish(self, metrics: Metrics, workers_alive: int) -> None:
        values = metrics._asdict() | {"workers_alive": workers_alive}
        for name, gauge in self._gauges.items():
            gauge.set(values[name], self._run)
        if metrics.bytes_moved:  # a counter refuses zero
            self._bytes.inc(metrics.bytes_moved, self._run)
        for use, seconds in metrics.seconds_by_use.items():
            if seconds > 0:
                self._uses.inc(seconds, self._run | {"use": use})

    def close(self) -> None:
        self._gauges["workers_alive"].set(0, self._run)
