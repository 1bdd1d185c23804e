"""The driver of a run of links.py: ADDRESS CHECKOUT ARGUMENTS. It prints a line as each round begins and ends.

Any release can be the checkout, so this imports nothing from benchmarks/.
"""

import json
import sys
from typing import Any

import ray

import raysgns

try:
    from raysgns.driver.rounds import Rounds
    from raysgns.runtime.cluster import RayRuntime
except ModuleNotFoundError:  # where the first release has them
    from raysgns.training.rounds import Rounds

    from raysgns.runtime.actors import RayRuntime


def main(address: str, checkout: str, arguments: str) -> None:
    options = json.loads(arguments)
    workers, train_one, has_begun = RayRuntime.workers, Rounds.train_one, False

    def all_or_none(runtime: RayRuntime) -> Any:
        """On a few cores, the actors of many hosts start one after another, which is not what is measured."""
        up = workers(runtime)
        return up if has_begun or len(up) == options["num_workers"] else []

    def announced(rounds: Rounds) -> Any:
        nonlocal has_begun
        has_begun = True
        print("round begins", flush=True)
        progress = train_one(rounds)
        print("round ends", flush=True)
        return progress

    RayRuntime.workers, Rounds.train_one = all_or_none, announced  # type: ignore[method-assign]
    ray.init(address, runtime_env={"env_vars": {"PYTHONPATH": checkout}}, log_to_driver=False, logging_level="ERROR")
    raysgns.train(**options)


if __name__ == "__main__":
    main(*sys.argv[1:])
