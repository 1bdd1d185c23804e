"""The options that say where a run happens."""

from typing import Any

from raysgns.options.declaration import Lifetime, Need, OnResume, Options, option

MOST_SERVERS = 256


class Machines(Options):
    """Workers, servers, the cluster and the file systems."""

    num_workers: int | None = option(
        None,
        "Shards of the corpus. One actor is asked for each.",
        ge=1,
        le=4_096,
        shown_default="by the nodes' free CPUs: one a node where they are alike",
        lifetime=Lifetime.MACHINE,
        on_resume=OnResume.KEEP_OLD,
        in_report=True,
    )
    threads: int | None = option(
        None,
        "Threads of each worker.",
        ge=1,
        le=1_024,
        shown_default="a worker's share of the CPUs of its node, container or caller",
        lifetime=Lifetime.MACHINE,
        on_resume=OnResume.TAKE_NEW,
        in_report=True,
    )
    num_servers: int | None = option(
        None,
        "Parameter servers that the rows are dealt over.",
        ge=1,
        le=MOST_SERVERS,
        shown_default="up to one for each node that is not spot, by the workers and the model's size",
        lifetime=Lifetime.MACHINE,
        on_resume=OnResume.TAKE_NEW,
        in_report=True,
    )
    checkpoint_seconds: float = option(
        300, "Least time between checkpoints. 0 is every round.", ge=0, on_resume=OnResume.TAKE_NEW
    )
    use_ray: bool | None = option(
        None,
        "Run on Ray, or else in this process.",
        shown_default="on with a connection, an address, a running cluster, or several workers or servers",
        lifetime=Lifetime.MACHINE,
        on_resume=OnResume.TAKE_NEW,
    )
    address: str | None = option(
        None,
        "Address of the Ray cluster.",
        shown_default="the running cluster, or a new local one",
        lifetime=Lifetime.MACHINE,
        on_resume=OnResume.TAKE_NEW,
        needs=Need("a run on Ray", lambda config: config.use_ray),
    )
    storage_options: dict[str, Any] | None = option(
        None,
        "Options for fsspec. Never stored or shown.",
        lifetime=Lifetime.MACHINE,
        on_resume=OnResume.TAKE_NEW,
        is_secret=True,
    )
