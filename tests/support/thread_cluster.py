"""Workers as objects in this process. Only the bytes that Ray would carry reach them."""

import uuid

from fedprompt.experiments.cluster.driver import OnCluster
from fedprompt.experiments.cluster.node_folder import NodeFolder
from fedprompt.experiments.cluster.pool import Pool, WorkerLostError
from fedprompt.experiments.cluster.worker import StepServer


class ThreadCluster:
    """`dies` is given the number of each call, and says whether its worker is lost in it."""

    def __init__(self, workers, dies=lambda call: False):
        self.workers = workers
        self.dies = dies
        self.calls = 0
        self.experiment = uuid.uuid4().hex

    def executor(self):
        return _RunByRun(self, Pool(self))

    def capacity(self):
        return self.workers

    def share(self, content):
        return content

    def new_worker(self):
        return _Worker(self)


class _RunByRun(OnCluster):
    """The next export must not overlap with tuning here, as it changes torch's global state."""

    def start(self, bundle, trials):
        super().start(bundle, trials)
        self.wait()


class _Worker:
    def __init__(self, cluster):
        self._cluster = cluster
        self._folder = NodeFolder(cluster.experiment)
        self._server = StepServer(self._folder, threads=1)

    def wait_until_ready(self):
        pass

    def call(self, request, files):
        self._cluster.calls += 1
        if self._cluster.dies(self._cluster.calls):
            raise WorkerLostError("killed by the test")
        return self._server.answer(request, files.__getitem__)

    def stop(self):
        self._folder.leave()
