"""The nodes that an autoscaler adds in tests. Its own process imports this."""

import os
import time

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class ProcessProvider(FakeMultiNodeProvider):
    """Ray's own provider of local nodes cannot start a type that declares memory, which a server asks for."""

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        while "gate" in node_config and not os.path.exists(node_config["gate"]):  # a cloud that takes its time
            time.sleep(0.1)
        resources = {name: amount for name, amount in resources.items() if name != "memory"}
        super().create_node_with_resources_and_labels(node_config, tags, count, resources, labels)
