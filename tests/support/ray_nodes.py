"""The program behind `ray_cluster.py`: it starts a node for each count of CPUs on its input.

`ray start` joins a second node only in the mode that looks for a route to the internet.
"""

import json
import os
import sys
import tempfile

from ray.cluster_utils import Cluster

# Given a count, Ray does not look for them. For a TPU it would ask a metadata server.
_ACCELERATORS = ("TPU", "neuron_cores", "HPU", "NPU", "RBLN", "FURIOSA", "MBLT", "MLU", "TTNPU")


def main():
    cluster = Cluster()
    for line in sys.stdin:
        os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="node-", dir=os.environ["RAY_TMPDIR"])
        node = cluster.add_node(
            node_ip_address="127.0.0.1",
            num_cpus=int(line),
            num_gpus=0,
            resources=dict.fromkeys(_ACCELERATORS, 0),
            object_store_memory=1_000_000_000,
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
        )
        pids = [own.process.pid for kind in node.all_processes.values() for own in kind]
        facts = {"address": cluster.address, "pids": pids, "temp": os.environ["TMPDIR"]}
        print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main()
