import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import Normal, kl_divergence

from rofl_sk.vae import Gaussian
from rofl_sk.vae.networks._errors import (
    weighted_endpoint_error,
)
from rofl_sk.vae.networks._hierarchy import Terms, Trace
from rofl_sk.vae.training._objective import Objective
from rofl_sk.vae.training._schedule import annealed_beta, learning_rate
from rofl_sk.vae.training._soap import SOAP


def normal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


@pytest.mark.parametrize("seed", range(5))
def test_draws_and_kl_match_torch_distributions(seed):
    mean, log_sigma, shift, stretch, noise = normal(seed, 5, 6, 4)
    prior = Normal(mean, log_sigma.exp())
    posterior = Normal(mean + shift * prior.scale, (log_sigma + stretch).exp())
    trace = Trace(noise)
    z = trace.draw(4, Gaussian(mean, log_sigma), Gaussian(shift, stretch))
    assert_allclose(z, posterior.loc + posterior.scale * noise)
    assert_allclose(trace.kl(), kl_divergence(posterior, prior))
    trace.noise = noise.repeat(1, 2)
    trace.draw(4, None, Gaussian(shift, stretch[0]))  # one σ for all fields
    assert_allclose(trace._mean_kl(), trace.kl().mean(dim=0))


def test_weighted_endpoint_error_matches_the_formula():
    flow, guess = normal(0, 2, 5, 2, 3, 3)
    flow *= torch.arange(1, 6).view(-1, 1, 1, 1)
    totals = np.linalg.norm(flow, axis=1).sum(axis=(1, 2))
    errors = np.linalg.norm(guess - flow, axis=1).sum(axis=(1, 2))
    expected = np.mean(errors / totals) * totals.mean()
    assert_allclose(weighted_endpoint_error(guess, flow), expected)


@pytest.mark.parametrize("n_still", [1, 3])
def test_still_fields_give_finite_gradients(n_still):
    flow = normal(0, 3, 2, 4, 4).float()
    flow[:n_still] = 0
    guess = flow.clone().requires_grad_()
    weighted_endpoint_error(guess, flow).backward()
    assert guess.grad.isfinite().all()


def test_balancing_weighs_each_group_by_its_kl():
    objective = Objective([2, 1])
    kl = torch.tensor([1.0, 1.99, 0.99], requires_grad=True)
    terms = Terms(torch.tensor(7.0), kl, torch.tensor(0.5), torch.tensor(0.0))
    objective.beta.fill_(2)
    assert objective(terms).item() == pytest.approx(7 + 2 * 3.98 + 0.5)
    objective.balancing.fill_(1)
    objective(terms).backward()
    assert_allclose(kl.grad, [3, 3, 1], rtol=1e-6)  # β × (3, 1) / their mean


def test_schedules_follow_the_published_recipe():
    betas = [annealed_beta(p, 0.5) for p in (0, 0.01, 0.26, 0.51, 1)]
    assert_allclose(betas, [1e-4, 1e-4, 0.25005, 0.5, 0.5])
    points = (0.00625, 0.0125, 0.50625, 1)
    rates = [learning_rate(p, 0.002, 0.0125, endless=False) for p in points]
    assert_allclose(rates, [0.001, 0.002, 0.001005, 1e-5])


def test_soap_beats_adam_on_a_rotated_ill_conditioned_problem():
    rotation = torch.linalg.qr(normal(0, 12, 12)).Q.float()
    inputs = normal(1, 200, 12).float() * torch.logspace(0, -3, 12) @ rotation
    truth = normal(2, 4, 12).float()

    def distance_after(optimizer_class):
        weight = torch.zeros(4, 12, requires_grad=True)
        optimizer = optimizer_class([weight], lr=0.05, weight_decay=0)
        for _ in range(200):
            optimizer.zero_grad()
            (inputs @ (weight - truth).T).square().mean().backward()
            optimizer.step()
        return (weight - truth).norm()

    assert distance_after(SOAP) < 0.5 * distance_after(torch.optim.Adam)


def plain_soap(weight, gradients, lr, decay):
    """The algorithm for one matrix, with the momentum kept in the weights' axes."""
    momentum = squares = 0
    for step, g in enumerate(gradients, 1):
        if step == 1:
            rows, columns = g @ g.T, g.T @ g
        elif step % 2 == 0:
            rows, columns = (
                0.96 * rows + 0.04 * g @ g.T,
                0.96 * columns + 0.04 * g.T @ g,
            )
        if step in (1, 5, 10):
            left, right = (np.linalg.eigh(c).eigenvectors for c in (rows, columns))
        momentum = 0.9 * momentum + 0.1 * g
        squares = 0.98 * squares + 0.02 * (left.T @ g @ right) ** 2
        ratio = left.T @ momentum @ right / (np.sqrt(squares / (1 - 0.98**step)) + 1e-8)
        weight = (1 - lr * decay) * weight - lr * left @ ratio.clip(-2, 2) @ right.T
    return weight


def test_soap_matches_the_plain_algorithm_across_a_pickle():
    start, gradients = normal(0, 2, 4, 4), normal(1, 12, 2, 4, 4)
    gradients[0] = torch.diag(torch.arange(1.0, 5))  # so that no term is mere rounding
    weights = [w.float().requires_grad_() for w in (*start, torch.ones(3))]
    optimizer = SOAP(weights, lr=0.1, weight_decay=0.5)
    for step, pair in enumerate(gradients.float()):
        weights[0].grad, weights[1].grad = pair
        optimizer.step()
        if step == 6:
            weights, optimizer = pickle.loads(pickle.dumps((weights, optimizer)))
    for i in (0, 1):
        expected = plain_soap(start[i].numpy(), gradients[:, i].numpy(), 0.1, 0.5)
        assert_allclose(weights[i].detach(), expected, atol=1e-4)
    assert weights[2].tolist() == [1, 1, 1]
