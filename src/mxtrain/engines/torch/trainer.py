"""One training step on PyTorch: forward, backward, sum, update."""

import itertools
import json
import math
import time
from collections.abc import Callable, Sequence

import torch

from mxtrain.engines.buckets import Layout
from mxtrain.engines.protocol import Arrays, Graph, OutputFuture, Step, UpdateRule
from mxtrain.engines.sharing import joined, rows_each, shares
from mxtrain.engines.torch.device import Device, to_numpy
from mxtrain.engines.torch.exchange import Exchange
from mxtrain.engines.torch.replica import Replica, ReplicaSpec
from mxtrain.engines.torch.tuning import Tuning, worth_compiling
from mxtrain.job.logs import log
from mxtrain.torchops.program import Program

BUCKET_FLOATS, _MOST_BUCKETS = 4 << 20, 12


class TorchTrainer:
    sync_interval = 1

    def __init__(
        self,
        graph: Graph,
        rule: UpdateRule,
        weights: Arrays,
        state: Arrays,
        devices: Sequence[Device],
        exchange: Exchange,
        tuning: Tuning,
    ) -> None:
        self._start, self._exchange, self._tuning = weights, exchange, tuning
        program = Program(graph.symbol, training=True, precision=tuning.precision)
        sizes = {name: weights[name].size for name in program.variables if name in rule.trainable}
        bucket = max(BUCKET_FLOATS, sum(sizes.values()) / _MOST_BUCKETS)
        # The first layers are summed last, with no work left to overlap, so their bucket is small.
        limits = itertools.chain([bucket / 4], itertools.repeat(bucket))
        segments = program.split(sizes, limits if exchange.overlaps else iter([math.inf]))
        trained = [name for segment in segments for name in segment.weights]
        if len(segments) > 1:
            log.info("Gradients are summed in %d buckets, during the backward pass", len(segments))
        self._spec = ReplicaSpec(
            graph,
            program,
            segments,
            rule,
            trained=Layout.of({name: weights[name].shape for name in trained}),
            aux_states=Layout.of({n: weights[n].shape for n in program.names_of(program.changed)}),
            rows=rows_each(graph.rows, len(devices)),
            replicas=exchange.replicas,
            scales_loss=tuning.precision == torch.float16,
        )
        self._replicas = [Replica(device, self._spec, weights, state) for device in devices]
        self._is_tuned = False

    def step(self, inputs: Arrays, step: Step) -> OutputFuture:
        replicas, exchange, rows = self._replicas, self._exchange, self._spec.graph.rows
        for replica, part in zip(replicas, shares(inputs, rows, len(replicas)), strict=True):
            replica.load(part, step)
        if not self._is_tuned:
            self._tune(step.remaining)
        seeds = enumerate(replicas, step.seed + 1 + exchange.first_replica)
        if exchange.overlaps:
            pending = [replica.run_pass(seed, exchange.start_sum) for seed, replica in seeds]
            exchange.finish_sums()
        else:
            pending = [replica.run_pass(seed, lambda _: None) for seed, replica in seeds]
            exchange.sum([replica.summed for replica in replicas])
        for replica in replicas:
            replica.run_update(step)
        if step.keep_gradients:
            self._kept_gradients = replicas[0].gradients.clone()
        return lambda: joined([wait() for wait in pending], rows)

    def synchronize(self) -> None:
        self._exchange.confirm()

    def weights(self) -> Arrays:
        spec, first = self._spec, self._replicas[0]
        trained = spec.trained.views(to_numpy(first.weights))
        return self._start | trained | spec.aux_states.views(to_numpy(first.aux_states))

    def optimizer_state(self) -> Arrays:
        first = self._replicas[0]
        return first.optimizer.state() | (first.scaler.state() if first.scaler else {})

    def gradients(self) -> Arrays:
        return self._spec.trained.views(to_numpy(self._kept_gradients))

    def activations(self, inputs: Arrays, wanted: Callable[[str], object]) -> Arrays:
        symbol, first = self._spec.graph.symbol, self._replicas[0]
        ids = {
            name: value_id
            for value_id, node in enumerate(json.loads(symbol)["nodes"])
            if node["op"] != "null" and wanted(name := f"{node['name']}_output")
        }
        if not ids:
            return {}
        program = Program(symbol, training=True, precision=torch.float32, outputs=[*ids.values()])
        with first.device.computing(), torch.no_grad():
            sent = {name: first.device.tensor(array) for name, array in inputs.items()}
            outputs = [x.float() for x in program.run(first.arrays | first.dataset.samples(sent))]
        return dict(zip(ids, map(to_numpy, outputs), strict=True))

    def _tune(self, steps: int) -> None:
        """Compile and capture on the first batch, while startup_timeout still applies."""
        self._is_tuned, tuning, comm = True, self._tuning, self._exchange.comm
        compiles, first = tuning.compiles, self._replicas[0]
        if compiles is None:
            if tuning.graphs:
                first.capture()
            size = (self._spec.program.size, len(self._replicas))
            worth_it, reason = worth_compiling(first.pass_seconds(), steps, *size, tuning.timeout)
            compiles = all(comm.all_gather(worth_it))  # the slowest rank sets the pace
            log.info("torch.compile is %s: %s", "on" if compiles else "off", reason)
        start = time.monotonic()
        if compiles and all(map(self._compile, self._replicas)):
            log.info("Compiled the step in %.0f s", time.monotonic() - start)
        for replica in self._replicas if tuning.graphs else ():
            replica.capture()
        comm.all_gather(None)  # a rank that waits here is not treated as stalled

    def _compile(self, replica: Replica) -> bool:
        """Compile one replica. PyTorch compiles serially, so each gets a full startup_timeout."""
        self._tuning.heartbeat.beat("starting")
        return replica.compile()
