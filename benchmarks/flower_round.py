"""The round of benchmarks/fleet/scale.py in Flower: FedAvg over gRPC, with the same tensors.

It prints the figures for one number of clients, to `make bench-flower`.
"""

import json
import logging
import multiprocessing
import os
import resource
import socket
import sys
import threading
import time

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import numpy as np
from flwr.client import Client, start_client
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, ServerConfig, SimpleClientManager, start_server
from flwr.server.strategy import FedAvg

SHAPES = [(12, 50, 768), (50,), (768,), (16, 768)]  # prompts, bias, and the neck
CLIENTS_A_PROCESS = 250
SPAWN = multiprocessing.get_context("spawn")
logging.getLogger("flwr").setLevel(logging.ERROR)


class StandIn(Client):
    """Its update is serialised before the clock starts, as fedprompt's is."""

    def __init__(self, index, go, counts):
        self._shift, self._go, self._counts = np.float32(1 + index % 7), go, iter(counts)

    def fit(self, ins):
        count = next(self._counts)
        if ins.config["round"] == 1:
            tensors = [t + self._shift for t in parameters_to_ndarrays(ins.parameters)]
            update = ndarrays_to_parameters(tensors)
        with count.get_lock():
            count.value += 1
        (self._go if ins.config["round"] == 1 else threading.Event()).wait()
        return FitRes(Status(Code.OK, ""), update, 100, {})


def run_clients(indices, address, go, counts):
    own_go = threading.Event()
    for index in indices:
        options = {"server_address": address, "client": StandIn(index, own_go, counts)}
        threading.Thread(target=start_client, kwargs=options, daemon=True).start()
    go.wait()
    own_go.set()
    threading.Event().wait()


def run_server(size, address, counted):
    class Counting(FedAvg):
        def aggregate_fit(self, server_round, results, failures):
            result = super().aggregate_fit(server_round, results, failures)
            counted.put((len(results), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
            return result

    rng = np.random.default_rng(0)
    first = ndarrays_to_parameters([rng.standard_normal(shape, np.float32) for shape in SHAPES])
    strategy = Counting(
        min_fit_clients=size,
        min_available_clients=size,
        fraction_evaluate=0,
        initial_parameters=first,
        on_fit_config_fn=lambda number: {"round": number},
    )
    server = Server(client_manager=SimpleClientManager(), strategy=strategy)
    server.set_max_workers(size)  # else most clients would not be asked until others had answered
    start_server(server_address=address, server=server, config=ServerConfig(num_rounds=2))


def until(condition, patience_s=600):
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {patience_s} s")
        time.sleep(0.01)
    return time.monotonic()


def measure(size):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = probe.getsockname()
    address, go, counted = "{}:{}".format(*place), SPAWN.Event(), SPAWN.Queue()
    counts, parts = [SPAWN.Value("i", 0) for _ in range(2)], -(-size // CLIENTS_A_PROCESS)
    children = [SPAWN.Process(target=run_server, args=(size, address, counted))] + [
        SPAWN.Process(target=run_clients, args=(range(first, size, parts), address, go, counts))
        for first in range(parts)
    ]
    try:
        children[0].start()
        until(lambda: is_listening(place))
        for child in children[1:]:
            child.start()
        until(lambda: counts[0].value == size)
        time.sleep(1)
        began = time.monotonic()
        go.set()
        updates, memory_mb = counted.get(timeout=600)
        closed = time.monotonic()
        handed_out = until(lambda: counts[1].value == size)
    finally:
        for child in children:
            if child.pid:
                child.kill()
                child.join()
    return {
        "counted": updates,
        "round_s": closed - began,
        "handed_out_s": handed_out - closed,
        "memory_mb": memory_mb,
    }


def is_listening(place):
    with socket.socket() as probe:
        return probe.connect_ex(place) == 0


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]))))
