"""Streams decoded frames into batches that are filled across files, and gathers each file's vectors."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from acp_retrieval.features.backbones.network import VisualNetwork
from acp_retrieval.features.decoding.pieces import Failure, Input, Piece, Sampling
from acp_retrieval.features.decoding.pool import run_jobs, usable_cores
from acp_retrieval.features.frames import Frames, PieceVectors

_MAX_DECODERS = 16
_BATCHES_PER_THREAD = 3  # running or waiting; this bounds the memory


@dataclass
class _Tally:
    """The inputs of one piece, by expert, and the vectors that have come back for them."""

    times: dict[str, list[float | None]] = field(default_factory=lambda: defaultdict(list))
    weights: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    vectors: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    awaited: int = 0
    failure: Failure | None = None

    def result(self) -> PieceVectors | Failure:
        if self.failure:
            return self.failure
        features = PieceVectors()
        for name, times in self.times.items():
            if times == [None]:
                (features[name],) = self.vectors[name]
                features.frames[name] = Frames.none(1, len(features[name]))
                continue
            vectors = np.stack(self.vectors[name])
            mean = np.average(vectors.astype(np.float64), axis=0, weights=self.weights[name])
            features[name] = mean.astype(np.float32)
            features.frames[name] = Frames(vectors, np.array(times, np.float64), np.array([len(times)]))
        return features


class _Batcher:
    def __init__(self, networks: Mapping[str, VisualNetwork]) -> None:
        self._networks = networks
        self._filling: dict[str, list[tuple[_Tally, np.ndarray]]] = defaultdict(list)
        self._running: deque[tuple[str, Sequence[_Tally], Future[np.ndarray]]] = deque()

    def add(self, name: str, tally: _Tally, frame: Input) -> None:
        tally.times[name].append(frame.time)
        tally.weights[name].append(frame.weight)
        tally.awaited += 1
        self._filling[name].append((tally, frame.pixels))
        network = self._networks[name]
        if len(self._filling[name]) >= network.batches.size:
            self._submit(name)
        while len(self._running) > _BATCHES_PER_THREAD * network.threads.count:
            self._collect()

    def finish(self) -> None:
        for name in list(self._filling):
            self._submit(name)
        while self._running:
            self._collect()

    def cancel(self) -> None:
        for _, _, future in self._running:
            future.cancel()

    def _submit(self, name: str) -> None:
        tallies, inputs = zip(*self._filling.pop(name), strict=True)
        network = self._networks[name]
        self._running.append((name, tallies, network.threads.executor.submit(network, inputs)))

    def _collect(self) -> None:
        """Wait for the oldest batch, so that vectors arrive in the order of their inputs."""
        name, tallies, future = self._running.popleft()
        for tally, vector in zip(tallies, future.result(), strict=True):
            tally.vectors[name].append(vector)
            tally.awaited -= 1


def stream_features(
    pieces: Sequence[Piece], networks: Mapping[str, VisualNetwork], sampling: Sampling
) -> Iterator[PieceVectors | Failure]:
    """Decode the pieces and run the networks. Yields each piece's vectors or its failure, in order."""
    readers = defaultdict(list)
    for name, network in networks.items():
        readers[network.view].append(name)
    jobs = [("inputs", (piece, tuple(readers), sampling)) for piece in pieces]
    batcher = _Batcher(networks)
    decoded: deque[_Tally] = deque()
    tally = _Tally()
    with closing(run_jobs(jobs, min(usable_cores(), _MAX_DECODERS))) as messages:
        try:
            for message in messages:
                if isinstance(message, Input):
                    for name in readers[message.view]:
                        batcher.add(name, tally, message)
                    continue
                tally.failure = message if isinstance(message, Failure) else None
                decoded.append(tally)
                tally = _Tally()
                while decoded and not decoded[0].awaited:
                    yield decoded.popleft().result()
            batcher.finish()
        finally:
            batcher.cancel()
    yield from (finished.result() for finished in decoded)
