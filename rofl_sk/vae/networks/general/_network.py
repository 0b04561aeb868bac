"""The general network: a field's speed, a sketch of the scene, then its detail."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rofl_sk._validation import check_number
from rofl_sk.vae.networks._errors import lengths
from rofl_sk.vae.networks._hierarchy import EndpointScoredNetwork, Trace
from rofl_sk.vae.networks.general._detail import (
    Detail,
    Details,
    Spectrum,
    similarity_error,
)
from rofl_sk.vae.networks.general._groups import MeasuredGroup
from rofl_sk.vae.networks.general._sketch import Drawing, Sketch
from rofl_sk.vae.networks.general._summary import Summary
from rofl_sk.vae.networks.published import narrow_spatial_network

_SLOWEST = 1e-3  # of the typical speed; it keeps a still field's latents in range
_DETAIL_WEIGHT, _SIMILARITY_WEIGHT = 20.0, 2_000.0


class ScaleFreeNetwork(EndpointScoredNetwork):
    """A network whose top latent is the logarithm of the field's speed.

    The other groups see the field divided by that speed, so they are invariant to it.
    """

    typical_speed: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.speed = MeasuredGroup(1, 0)
        self.register_buffer("typical_speed", torch.ones(()))

    def calibrate(self, flow: Tensor) -> None:
        speeds = flow.double().flatten(1).norm(dim=1) / flow.shape[-1]
        if speeds.any():
            self.typical_speed.copy_(speeds[speeds > 0].median().clamp(min=1e-20))

    def normalize(self, flow: Tensor) -> tuple[Tensor, Tensor]:
        """Return fields of root mean square speed 1, and their log relative speeds."""
        flow = flow.flatten(1) / self.typical_speed
        squares = 2 * flow.square().mean(dim=1, keepdim=True) + _SLOWEST**2
        return (flow * squares.rsqrt()).unflatten(1, (2, -1)), squares.log() / 2

    def draw_speed(self, trace: Trace, log_speed: Tensor | None) -> Tensor:
        value = None if log_speed is None else log_speed / 2
        return 2 * self.speed(trace, None, value, math.log(1e-3))

    def restore(self, unit: Tensor, log_speed: Tensor) -> Tensor:
        """Undo `normalize`."""
        flow = unit.flatten(2) * (self.typical_speed * log_speed.exp())[:, :, None]
        return flow.unflatten(2, (math.isqrt(flow.shape[2]), -1))


class Evidence(NamedTuple):
    unit: Tensor
    log_speed: Tensor
    summary: Summary
    spectrum: Spectrum


class State(NamedTuple):
    log_speed: Tensor
    drawing: Drawing
    details: Details


class GeneralNetwork(ScaleFreeNetwork):
    """A hierarchical VAE of flow: log speed, then a `Sketch`, then `Detail`.

    `width` and `depth` are those of the encoders, and `channels` that of the CNN in the
    decoder.
    """

    hierarchical = True

    def __init__(
        self, size: int, width: int = 192, depth: int = 2, channels: int = 32
    ) -> None:
        super().__init__()
        check_number(width, "width", 1, 4096, integer=True)
        check_number(depth, "depth", 0, 32, integer=True)
        check_number(channels, "channels", 1, 512, integer=True)
        self.sketch = Sketch(size, width, depth, self.hierarchical)
        self.detail = Detail(size, self.sketch.n_form, channels, self.hierarchical)
        sizes = [1, *self.sketch.group_sizes, *self.detail.group_sizes]
        self.group_sizes = sizes if self.hierarchical else [sum(sizes)]

    def calibrate(self, flow: Tensor) -> None:
        super().calibrate(flow)
        self.sketch.summarize.calibrate(self.normalize(flow)[0])

    def encode(self, flow: Tensor) -> Evidence:
        unit, log_speed = self.normalize(flow)
        summary, spectrum = self.sketch.summarize(unit), self.detail.measure(unit)
        return Evidence(unit, log_speed, summary, spectrum)

    def descend(self, trace: Trace, evidence: Evidence | None = None) -> State:
        seen = evidence
        log_speed = self.draw_speed(trace, seen and seen.log_speed)
        gain = 0.1 * log_speed.exp() if self.hierarchical else None
        drawing = self.sketch(trace, seen and seen.summary, gain, self.low_precision)
        # With these gradients, the sketch's latents would code pixels, not factors.
        with torch.no_grad():
            form = drawing.form.detach()
            sketch = drawing.paint(drawing.logits.sigmoid())
        details = self.detail(
            trace, seen and seen.spectrum, form, sketch, log_speed, gain
        )
        return State(log_speed, drawing, details)

    def render(self, state: State) -> Tensor:
        unit = self.detail.render(state.details, self.low_precision)
        return self.restore(unit, state.log_speed)

    def compare(
        self, flow: Tensor, evidence: Evidence, state: State
    ) -> tuple[Tensor, Tensor]:
        """Sum the errors of the field, of its sketch and of the population."""
        unit, details = evidence.unit, state.details
        rendered = self.detail.render(details, self.low_precision)
        # Smooth fields have small errors, and would hardly count without this weight.
        weight = (0.1 / (details.contrast + 0.01)).sqrt()
        loss = _DETAIL_WEIGHT * (weight * lengths(rendered - unit)).sum(dim=1).mean()
        loss = loss + self.sketch.error(unit, evidence.summary, state.drawing)
        if details.population is not None:
            loss = loss + _SIMILARITY_WEIGHT * similarity_error(
                details.population, evidence.spectrum.coarse, evidence.log_speed
            )
        return self.restore(rendered.detach(), state.log_speed), loss


class FlatGeneralNetwork(GeneralNetwork):
    """The same encoders and renderer, with one group and a standard normal prior."""

    hierarchical = False


class SpatialGeneralNetwork(ScaleFreeNetwork):
    """The variant whose latents are maps: a narrow NVAE below the speed latent."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.maps = narrow_spatial_network(size)
        self.group_sizes = [1, *self.maps.group_sizes]

    def encode(self, flow: Tensor) -> tuple[Tensor, Any]:
        unit, log_speed = self.normalize(flow)
        return log_speed, self.maps.encode(unit.view_as(flow))

    def descend(self, trace: Trace, evidence: Any = None) -> tuple[Tensor, Any]:
        log_speed, features = evidence or (None, None)
        return self.draw_speed(trace, log_speed), self.maps.descend(trace, features)

    def render(self, state: tuple[Tensor, Any]) -> Tensor:
        return self.restore(self.maps.render(state[1]), state[0])

    def compare(self, flow: Tensor, evidence: Any, state: Any) -> tuple[Tensor, Tensor]:
        rendered = self.maps.render(state[1])
        error = lengths(rendered.flatten(2) - self.normalize(flow)[0]).sum(dim=1)
        return self.restore(rendered.detach(), state[0]), error.mean()

    def penalty(self) -> Tensor:
        return self.maps.penalty()
