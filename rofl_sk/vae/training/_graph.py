"""A step recorded as a CUDA graph, so that one launch stands for thousands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._hierarchy import Terms

Run = Callable[..., tuple[Tensor, Terms]]
"""Takes a step's inputs, leaves gradients on the weights, and returns the loss."""

_WARM_UPS = 3  # compiling, tuning and the libraries' lazy set-up must precede a capture


@contextmanager
def _side_stream(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """Work on a new stream, in order with the present one, which cannot be captured.

    This also undoes a failed capture's choice of stream, which torch leaves in place.
    """
    present, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(present)
    try:
        with torch.cuda.stream(side):
            yield side
    finally:
        torch.cuda.synchronize(device)


class GraphedRun:
    """Capture `run` on the first call, after `warm_up`, and replay it on every call.

    A graph holds addresses and runs no Python. So new inputs are copied over the
    recorded ones, and whatever else varies must be a tensor that changes in place.
    """

    def __init__(self, network: nn.Module, warm_up: Run, run: Run) -> None:
        self.network, self.warm_up, self.run = network, warm_up, run
        self.weights = list(network.parameters())
        self.recorded_for: list[tuple[int, bool]] = []

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        self.inputs = [tensor.clone() for tensor in inputs]
        self.graph = torch.cuda.CUDAGraph()
        with _side_stream(inputs[0].device) as stream:
            for _ in range(_WARM_UPS):
                self.warm_up(*self.inputs)
                self.network.zero_grad()  # so that the graph writes them, not adds
            # In the default mode, a batch pinned on the feed's thread would spoil it.
            with torch.cuda.graph(
                self.graph, stream=stream, capture_error_mode="thread_local"
            ):
                self.loss, self.terms = self.run(*self.inputs)
        self.gradients = [weight.grad for weight in self.weights]

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        weights = [(w.data_ptr(), w.requires_grad) for w in self.weights]
        if weights != self.recorded_for:  # a callback may freeze or replace some
            self._capture(inputs)
            self.recorded_for = weights
        for recorded, tensor in zip(self.inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self.graph.replay()
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.loss.clone(), Terms._make(term.clone() for term in self.terms)
