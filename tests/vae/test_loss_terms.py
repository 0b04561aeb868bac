"""Each term of each objective teaches something that no other term does.

A short fit must improve one measure for each term, on fields that it has not seen. The
measures are written out here, and share no code with the losses.
"""

import numpy as np
import pytest
import torch
from sklearn.base import clone

from rofl_sk import ROFLGenerator
from rofl_sk.vae import CNVAETransformer, NVAETransformer
from rofl_sk.vae.networks import make_blueprint

from .test_likelihoods import Linear
from .test_own_networks import TwoLevels

pytestmark = pytest.mark.filterwarnings("ignore:No latent is active")

SIZE = 9
SETTINGS = {"random_state": 0, "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def scenes():
    """Training fields, then other fields (n, 2, n_pixels) with their true masks."""
    generator = ROFLGenerator(size=SIZE, random_state=0)
    X, y = generator.sample(1280)
    masks = generator.masks(y[1024:]).reshape(256, 1, -1)
    return X[:1024], X[1024:].reshape(256, 2, -1), masks


def before_and_after(model, X, measure):
    untrained = clone(model).set_params(max_epochs=0).fit(X)
    with torch.no_grad():
        return measure(untrained), measure(model.fit(X))


def state_of(model, flow):
    return model.net_.module_.infer(torch.tensor(flow).view(-1, 2, SIZE, SIZE))[1]


def share_missed(guess, flow, mask=True):
    """The median over fields of the endpoint error in `mask`, over the speed there."""
    error, speed = (
        (np.linalg.norm(v, axis=1, keepdims=True) * mask).sum(axis=(1, 2))
        for v in (np.asarray(guess) - flow, flow)
    )
    return np.median(error[speed > 0] / speed[speed > 0])


def mask_missed(logits, masks):
    """One minus the correlation of a drawn mask's logits with the true mask."""
    return 1 - np.corrcoef(np.ravel(logits), masks.ravel())[0, 1]


@pytest.fixture(scope="module")
def fast(scenes):
    X, flow, masks = scenes

    def measure(model):
        state, front = state_of(model, flow), model.net_.module_.segmentation
        first, second = ((c @ front.fields()).view(flow.shape) for c in state[:2])
        return {
            "first layer": share_missed(first, flow, ~masks),
            "second layer": share_missed(first + second, flow, masks),
            "mask": mask_missed(state.mask @ front.mask_terms, masks),
        }

    model = CNVAETransformer(max_epochs=10, batch_size=64, **SETTINGS)
    return before_and_after(model, X, measure)


@pytest.mark.parametrize("term", ["first layer", "second layer", "mask"])
def test_the_fast_network_learns_from(term, fast):
    before, after = fast
    assert after[term] < 0.8 * before[term]


@pytest.fixture(scope="module")
def general(scenes):
    X, flow, masks = scenes
    speeds = np.sqrt(np.square(flow).sum(axis=1, keepdims=True).mean(2, keepdims=True))
    unit = flow / speeds

    def measure(model):
        state = state_of(model, flow)
        drawing, rates = state.drawing, state.details.population.numpy()
        redrawn = model.inverse_transform(model.transform(flow.reshape(256, -1)))
        opposite = state_of(model, -flow).details.population.numpy()
        return {
            "field": share_missed(redrawn.reshape(flow.shape), flow),
            "ground": share_missed(drawing.ground, unit, ~masks),
            "figure": share_missed(
                drawing.figure, unit - drawing.ground.numpy(), masks
            ),
            "mask": mask_missed(drawing.logits, masks),
            "population": np.sum(rates * opposite) / np.sum(rates**2),  # their overlap
        }

    params = {"width": 32, "depth": 1, "channels": 8}
    model = CNVAETransformer(max_epochs=6, batch_size=64, lr=0.01, **SETTINGS)
    model.set_params(architecture="general", architecture_params=params)
    return before_and_after(model, X, measure)


@pytest.mark.parametrize("term", ["field", "ground", "figure", "mask", "population"])
def test_the_general_network_learns_from(term, general):
    before, after = general
    assert after[term] < 0.8 * before[term]


@pytest.mark.parametrize("architecture", ["paper", "general", TwoLevels])
def test_a_network_with_one_error_learns_from_it(architecture, tiny_paper):
    """The first stands for all ladders, and the second's latents are maps."""
    X = np.random.default_rng(0).normal(size=(32, 2)).repeat(9, axis=1)
    estimator = NVAETransformer if architecture == "general" else CNVAETransformer
    settings = tiny_paper if architecture == "paper" else {"architecture": architecture}
    model = estimator(0.01, max_epochs=25, lr=0.03, **SETTINGS | settings)
    if architecture is TwoLevels:
        model.set_params(max_epochs=150)
    before, after = before_and_after(model, X, lambda model: model.endpoint_error(X))
    assert after < 0.75 * before


def test_other_samples_are_learned_by_their_squared_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(64, 2)) @ rng.normal(size=(2, 9))

    def measure(model):
        return np.mean((model.inverse_transform(model.transform(X)) - X) ** 2)

    model = CNVAETransformer(architecture=Linear, max_epochs=50, lr=0.05, **SETTINGS)
    before, after = before_and_after(model, X, measure)
    assert after < 0.2 * before


@pytest.mark.parametrize("architecture", ["fast", "general", "paper"])
def test_beta_lowers_the_kl(architecture, X, tiny_paper):
    small = {"architecture_params": {"width": 8, "depth": 0, "channels": 1}}
    settings = {"fast": {}, "general": small, "paper": tiny_paper}[architecture]
    settings = SETTINGS | settings | {"architecture": architecture, "lr": 0.01}
    model = CNVAETransformer(max_epochs=15, **settings)
    free, strict = (
        model.set_params(beta=beta).fit(X[:32]).latent_kl_.sum() for beta in (0, 100)
    )
    assert strict < 0.95 * free


@pytest.mark.parametrize(
    ("latents", "architecture"),
    [
        ("flat", "paper"),
        ("flat", "separable"),
        ("spatial", "fast"),
        ("spatial", "general"),
    ],
)
def test_convolutional_networks_report_the_penalty_on_their_gains(
    latents, architecture
):
    params = {"channels": 2} if latents == "flat" else {}
    network = make_blueprint(latents, architecture, 5, params).build(0)
    for name, weight in network.named_parameters():
        if name.endswith("lognorm"):
            torch.nn.init.constant_(weight, -2.0)
    terms = network(torch.ones(2, 2, 5, 5), torch.zeros(2, sum(network.group_sizes)))
    assert terms.penalty.item() == pytest.approx(0.01 * 2**2)


def test_training_lowers_the_penalty():
    class Pulled(Linear):
        def __init__(self, shape):
            super().__init__(shape)
            self.free = torch.nn.Parameter(torch.zeros(()))

        def penalty(self):
            return (self.free - 1) ** 2

    model = CNVAETransformer(architecture=Pulled, max_epochs=100, lr=0.05, **SETTINGS)
    assert model.fit(np.eye(3)).net_.module_.free.item() == pytest.approx(1, abs=0.2)
