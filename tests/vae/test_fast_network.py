import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.autograd import grad
from torch.nn.functional import binary_cross_entropy_with_logits

from rofl_sk import ROFLGenerator
from rofl_sk.vae.networks import make_blueprint
from rofl_sk.vae.networks.fast._layered import Drawing
from rofl_sk.vae.networks.fast._segmentation import Segmentation


def test_flat_and_hierarchical_fast_networks_have_equal_weights():
    flat = make_blueprint("flat", "fast", 9).build(0).parameters()
    hierarchical = make_blueprint("hierarchical", "fast", 9).build(0).parameters()
    assert all(torch.equal(a, b) for a, b in zip(flat, hierarchical, strict=True))


@pytest.fixture(scope="module")
def scenes():
    generator = ROFLGenerator(random_state=0)
    X, y = generator.sample(1000)
    flow = torch.tensor(X).view(-1, 2, 17, 17)
    segmentation = Segmentation(17)
    segmentation.calibrate(flow[:700])
    return segmentation, flow[700:], generator.masks(y[700:]).reshape(300, -1)


def test_the_front_end_finds_the_object_without_labels(scenes):
    segmentation, flow, truth = scenes
    found = segmentation(flow).mask.numpy() > 0.5
    overlap = (found & truth).sum(axis=1) / (found | truth).sum(axis=1)
    assert np.mean(overlap > 0.9) > 0.9


def test_reversing_the_flow_keeps_form_and_negates_motion(scenes):
    segmentation, flow, _ = scenes
    forwards, backwards = segmentation(flow), segmentation(-flow)
    for name, a, b in zip(forwards._fields, forwards, backwards, strict=True):
        assert_allclose(a, -b if "motion" in name else b, atol=1e-5, err_msg=name)


def layered_endpoint_error(guess, flow, mask):
    """Give each layer of each field the same weight, but for a floor of 0.5%."""
    layers = torch.stack([1 - mask, mask])
    errors, totals = (
        (layers * torch.linalg.vector_norm(x, dim=1).flatten(1)).sum(dim=2)
        for x in (guess - flow, flow)
    )
    typical = totals.sum() / len(flow)
    return typical * (errors / (totals + 0.005 * typical)).mean()


@pytest.mark.parametrize("n_still", [1, 3])
def test_still_fields_give_finite_gradients(scenes, n_still):
    network = make_blueprint("hierarchical", "fast", 17).build(0)
    network.segmentation, flow = scenes[0], scenes[1][:3].clone()
    flow[:n_still] = 0
    network(flow, torch.zeros(3, 320)).distortion.backward()
    gradients = [p.grad for p in network.parameters() if p.grad is not None]
    assert torch.cat([g.flatten() for g in gradients]).isfinite().all()


def test_the_written_gradients_are_those_of_the_plain_formula(scenes):
    network = make_blueprint("hierarchical", "fast", 17).build(0)
    front = network.segmentation = scenes[0]
    flow, generator = scenes[1][:40], torch.Generator().manual_seed(0)
    drawing = Drawing._make(
        torch.randn(40, n, generator=generator, requires_grad=True)
        for n in (28, 28, 15)
    )
    seen = front(flow)
    first, second = ((c @ front.fields()).view(40, 2, -1) for c in drawing[:2])
    mask = (seen.mask > 0.5).float()
    logits = 4 * drawing.mask @ front.mask_terms - 2
    expected = layered_endpoint_error(
        (first + second * mask[:, None]).view_as(flow), flow, mask
    ) + 0.5 * 289 * front.contrast * binary_cross_entropy_with_logits(logits, seen.mask)
    for evidence in (seen, network._encode_measured(*network._measure(flow))):
        _, loss = network.compare(flow, evidence, drawing)
        assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
        gradients = (grad(x, drawing, retain_graph=True) for x in (loss, expected))
        for ours, plain in zip(*gradients, strict=True):
            assert_allclose(ours, plain, atol=1e-4 * plain.abs().max().item())
