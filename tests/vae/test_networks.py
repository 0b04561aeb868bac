import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import Normal, kl_divergence

from rofl_sk.vae.networks import make_blueprint, read_blueprint
from rofl_sk.vae.networks._hierarchy import Trace
from rofl_sk.vae.networks.published._cells import Cell, Expand, NormalizedConv
from rofl_sk.vae.networks.published._ladder import (
    ConvNetwork,
    Group,
    balanced_endpoint_error,
)
from rofl_sk.vae.networks.published._layout import Layout

NARROW = {"channels": 2, "groups": [2, 2], "latents": 3}


@torch.no_grad()
def probe(network):
    """Give a network fixed weights, and return its latents and flow for one field."""
    for name, weight in network.named_parameters():
        rng = np.random.RandomState(zlib.crc32(name.encode()))
        weight.copy_(torch.tensor(rng.uniform(-0.3, 0.3, weight.shape)))
    trace, state = network.infer(torch.arange(578.0).sin().view(1, 2, 17, 17))
    return torch.cat(trace.latents, dim=1).numpy(), network.render(state).numpy()


def count(*modules):
    return sum(p.numel() for module in modules for p in module.parameters())


def outline(*args):
    with torch.device("meta"):
        return make_blueprint(*args).build(0)


def test_the_published_network_has_the_published_sizes():
    network = outline("hierarchical", "paper", 17)
    groups = network.groups
    assert count(network) == 25_515_862
    assert network.group_sizes == [20] * 21
    assert count(*[g.posterior for g in groups]) == 2_582_160
    assert count(*[g.prior for g in groups[1:]]) == 2_541_120
    assert count(*[g.expand for g in groups]) == 351_240
    assert count(network.head) == 40_044 + 578


@pytest.mark.parametrize("architecture", ["fast", "paper"])
def test_comparison_networks_have_the_published_latents(architecture):
    n_latents = sum(outline("hierarchical", architecture, 17).group_sizes)
    assert outline("flat", architecture, 17).group_sizes == [n_latents]
    spatial = outline("spatial", architecture, 17).group_sizes
    assert spatial == [4] * 2 + [16] * 3 + [64] * 6


def test_the_flat_twin_has_the_cells_of_one_group():
    network = outline("flat", "paper", 17, {"groups": [2, 2, 4], "latents": 5})
    assert network.group_sizes == [40]
    n_cells = [
        sum(isinstance(m, Cell) for m in part.modules())
        for part in (network.encoder, network.decoder)
    ]
    assert n_cells == [3 + 2, 2]  # three down and the top's two; two up


def test_the_penalty_spares_the_samplers_and_the_head():
    network = make_blueprint("hierarchical", "paper", 9, NARROW).build(0)
    gains = {n: p for n, p in network.named_parameters() if n.endswith("lognorm")}
    for gain in gains.values():
        torch.nn.init.constant_(gain, 2.0)
    penalty = network.penalty()
    penalty.backward()
    assert penalty.item() == pytest.approx(0.04)
    for name, gain in gains.items():
        spared = name.startswith("head") or ".prior." in name or ".posterior." in name
        assert (gain.grad is None) == spared


def test_biases_start_as_torchs_own():
    bias = NormalizedConv(4, 500, 3).bias.detach()
    assert 0.9 / 6 < bias.abs().max() <= 1 / 6  # 1 / sqrt(fan-in)


def test_the_loss_keeps_the_total_error_and_weights_its_gradient():
    rng = torch.Generator().manual_seed(0)
    flow, reconstruction = torch.randn(2, 3, 2, 4, 4, generator=rng)
    flow *= torch.tensor([0.1, 1, 5]).view(3, 1, 1, 1)
    errors = (reconstruction.requires_grad_() - flow).norm(dim=1).sum(dim=(1, 2))
    weights = 1 / flow.norm(dim=1).sum(dim=(1, 2))
    weights *= (errors.sum() / (weights @ errors)).item()
    loss = balanced_endpoint_error(reconstruction, flow)
    assert loss.item() == pytest.approx(errors.mean().item())
    ours, naive = (
        torch.autograd.grad(value, reconstruction)[0]
        for value in (loss, weights @ errors / 3)
    )
    assert_allclose(ours, naive, atol=1e-5)
    still = balanced_endpoint_error(reconstruction, 0 * flow)
    assert torch.autograd.grad(still, reconstruction)[0].isfinite().all()


@pytest.mark.parametrize("latents", ["hierarchical", "flat"])
def test_the_memory_estimate_is_near_what_a_step_keeps(latents):
    blueprint = make_blueprint(
        latents, "paper", 17, {"channels": 8, "groups": [1, 2, 4]}
    )
    network, kept = blueprint.build(0), {}

    def note(tensor):
        if tensor.ndim and len(tensor) == 7:
            kept[tensor.data_ptr()] = tensor.nbytes / 7
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        terms = network(torch.ones(7, 2, 17, 17), torch.zeros(7, 140))
    assert terms.distortion.requires_grad
    assert 1 <= blueprint.bytes_per_field / sum(kept.values()) < 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": 5}, "channels must be even"),
        ({"groups": 4}, "groups must list"),
        ({"groups": [2, 0]}, "Each of groups"),
        ({"latents": 2.5}, "latents must be an integer"),
        ({"width": 4}, "it takes.*channels"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        outline("hierarchical", "paper", 17, settings)


@pytest.mark.parametrize("key", ["paper", "separable", "flat", "spatial"])
def test_networks_of_format_1_keep_their_arithmetic(key):
    """The figures are those of release 0.1.0, with the same weights."""
    latents = key if key in ("flat", "spatial") else "hierarchical"
    saved = {"latents": latents, "size": 17}
    saved["architecture"] = "separable" if key == "separable" else "paper"
    blueprint = read_blueprint(saved, None)
    network = blueprint._replace(params=blueprint.params | {"channels": 2}).build(0)
    expected = np.load(Path(__file__).with_name("published_format_1.npz"))
    for name, values in zip(("latents", "flow"), probe(network), strict=True):
        assert_allclose(values, expected[f"{key}_{name}"], atol=1e-4)


def test_separable_samplers_keep_large_inputs_affordable():
    assert count(outline("hierarchical", "separable", 65)) < 23e6
    assert count(outline("hierarchical", "paper", 65)) > 100e6


@pytest.mark.parametrize("size", [1, 2, 5, 12, 19])
@pytest.mark.parametrize(
    "variant", [{}, {"flat": True}, {"samplers": "spatial"}, {"samplers": "separable"}]
)
def test_convolutional_networks_use_every_weight_at_any_size(size, variant):
    layout = Layout(size, 2, (1, 1, 2), 2, encoder_cells=1, decoder_cells=1)
    network = ConvNetwork(layout, **variant)
    flow, noise = (
        torch.randn(3, 2, size, size),
        torch.randn(3, sum(network.group_sizes)),
    )
    assert network.decode(noise).shape == flow.shape
    terms = network(flow, noise)
    (terms.distortion + terms.kl.sum()).backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())


def test_weight_normalisation_matches_torch():
    ours = NormalizedConv(3, 4, 3, gain=0.7)
    theirs = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv2d(3, 4, 3))
    with torch.no_grad():
        theirs.parametrizations.weight.original0.fill_(0.7)
        theirs.parametrizations.weight.original1.copy_(ours.weight)
        assert_allclose(ours.kernel(), theirs.weight, rtol=1e-5)


@torch.no_grad()
def test_expand_gives_each_latent_its_own_maps():
    expand, z = Expand(3, 3, 4), torch.randn(5, 3)
    expected = torch.einsum("ni,oihw->nohw", z, expand.kernel())
    expected += expand.bias[:, None, None]
    assert_allclose(expand(z[:, :, None, None]), expected, atol=1e-6)


@torch.no_grad()
def test_the_published_posterior_is_an_offset_on_its_prior():
    group = Group("dense", 3, channels=4, size=2, top=False)
    group.prior.lognorm.zero_()
    state, features = torch.randn(2, 5, 4, 2, 2)
    trace = Trace(torch.zeros(5, 3))
    group(trace, state, features)

    def normal(output):
        mean, log_sigma = output.flatten(1).chunk(2, dim=1)
        return Normal(mean, (4 * torch.tanh(log_sigma / 4)).exp())

    prior = group.prior(state)
    posterior = normal(
        prior + group.posterior(features + group.encoder_combiner(state))
    )
    assert_allclose(trace.latents[0], posterior.loc, atol=1e-5)
    assert_allclose(trace.kl(), kl_divergence(posterior, normal(prior)), 1e-4, 1e-5)


@pytest.mark.parametrize("side", [1, 2, 3])
@pytest.mark.parametrize("stride", [1, 2])
def test_bfloat16_convolutions_have_the_right_gradient_on_tiny_maps(side, stride):
    torch.manual_seed(0)
    conv = NormalizedConv(16, 32, 3, stride, padding=1)
    x = torch.randn(21, 16, side, side)
    exact = torch.conv2d(x, conv.kernel(), conv.bias, stride, padding=1)
    (expected,) = torch.autograd.grad(exact.sum(), conv.weight)
    for _ in range(10):
        # Freed memory holds NaN, which shows if a kernel reads what it never wrote.
        litter = [torch.full((2**k,), torch.nan) for k in range(8, 18)]
        del litter
        with torch.autocast("cpu", torch.bfloat16):
            rough = conv(x)
        (gradient,) = torch.autograd.grad(rough.sum(), conv.weight)
        assert (gradient - expected).norm() < 0.02 * expected.norm()
