import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import Normal, kl_divergence

from rofl_sk.vae.networks import make_blueprint
from rofl_sk.vae.networks._hierarchy import Trace
from rofl_sk.vae.networks.published._cells import Expand, NormalizedConv
from rofl_sk.vae.networks.published._ladder import ConvNetwork, Group, Layout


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


def test_separable_samplers_keep_large_inputs_affordable():
    assert count(outline("hierarchical", "separable", 65)) < 23e6
    assert count(outline("hierarchical", "paper", 65)) > 100e6


@pytest.mark.parametrize("size", [1, 2, 5, 12, 19])
@pytest.mark.parametrize(
    "variant", [{}, {"flat": True}, {"spatial": True}, {"separable": True}]
)
def test_convolutional_networks_use_every_weight_at_any_size(size, variant):
    network = ConvNetwork(size, Layout((1, 1, 2), 2, channels=2, cells=1, **variant))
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
    assert_allclose(expand(z[:, :, None, None]), expected, atol=1e-6)


@torch.no_grad()
def test_the_published_posterior_is_an_offset_on_its_prior():
    group = Group(Layout(latents=3), channels=4, size=2, top=False)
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
