"""A user's network, through the public names alone."""

import pickle

import cloudpickle
import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback
from torch import nn

from rofl_sk import CNVAETransformer
from rofl_sk.vae import (
    AETransformer,
    Family,
    Gaussian,
    Network,
    NVAETransformer,
    Recipe,
)


def two_levels():
    """The class is local, as in a script, so that workers receive it by value."""

    class TwoLevels(Network):
        def __init__(self, size, widths=(2, 3), gain=1.0, activation=nn.SiLU):
            super().__init__()
            self.size, self.group_sizes, self.gain = size, list(widths), gain
            self.encoder = nn.Sequential(
                nn.Flatten(),
                nn.Linear(2 * size**2, 16),
                nn.BatchNorm1d(16),
                activation(),
                nn.Dropout(0.2),
                nn.Linear(16, 2 * sum(widths)),
            )
            self.temperature = nn.Parameter(torch.ones(()))
            assert isinstance(widths, tuple)  # though it has passed through JSON
            self.prior = nn.Linear(widths[0], 2 * widths[1])
            self.decoder = nn.Linear(sum(widths), 2 * size**2)

        def encode(self, flow):
            parts = self.encoder(flow).split([2 * n for n in self.group_sizes], dim=1)
            return [Gaussian(*part.chunk(2, dim=1)) for part in parts]

        def descend(self, trace, evidence=None):
            offsets = evidence or [None, None]
            top = trace.draw(self.group_sizes[0], None, offsets[0])
            prior = Gaussian(*self.prior(top).chunk(2, dim=1))
            return torch.cat(
                [top, trace.draw(self.group_sizes[1], prior, offsets[1])], 1
            )

        def render(self, state):
            return self.gain * self.decoder(state * self.temperature).view(
                -1, 2, self.size, self.size
            )

    return TwoLevels


TwoLevels = two_levels()


class CountingSGD(torch.optim.SGD):
    """Keeps a Python number in its state, as many published optimisers do."""

    def step(self, closure):
        state = self.state[self.param_groups[0]["params"][0]]
        state["count"] = state.get("count", 0) + 1
        for group in self.param_groups:
            group["lr"] /= state["count"]
        return super().step(closure)


def frozen_decoder(network, lr):
    rest = [*network.encoder.parameters(), *network.prior.parameters()]
    decoder = {"params": network.decoder.parameters(), "lr_scale": 0}
    return CountingSGD([{"params": rest}, decoder], lr, momentum=0.5)


FAMILY = Family(
    "mine", {"hierarchical": TwoLevels}, Recipe(lr=0.002, optimizer=frozen_decoder)
)


class Interrupt(Callback):
    def on_batch_end(self, net, **kwargs):
        if net.clock_.step == 5:
            raise KeyboardInterrupt


@pytest.mark.parametrize("model", [CNVAETransformer, AETransformer])
def test_a_subclass_learns_and_repeats(model, X, quick):
    before = torch.get_rng_state()
    vae = model(**quick | {"max_epochs": 30}, architecture=TwoLevels).fit(X)
    assert torch.equal(torch.get_rng_state(), before)
    untrained = clone(vae).set_params(max_epochs=0).fit(X)
    assert vae.endpoint_error(X) < 0.8 * untrained.endpoint_error(X)
    assert list(vae.latent_groups_) == [0, 0, 1, 1, 1]
    assert_array_equal(clone(vae).fit_transform(X), vae.transform(X))


@pytest.mark.parametrize("architecture", [TwoLevels, FAMILY])
def test_it_resumes_from_a_checkpoint(architecture, X, quick, tmp_path):
    vae = CNVAETransformer(**quick, architecture=architecture)
    expected = vae.fit_transform(X)
    with pytest.raises(KeyboardInterrupt):
        vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt()]).fit(X)
    assert_array_equal(vae.set_params(callbacks=None).fit_transform(X), expected)
    assert len(list(tmp_path.iterdir())) == 1
    with pytest.warns(UserWarning, match="code of your network or optimiser"):
        vae.fit(X)


def test_a_family_brings_its_recipe(X, quick):
    vae = CNVAETransformer(**quick, architecture=FAMILY)
    trained = vae.fit(X).net_.module_
    untrained = clone(vae).set_params(max_epochs=0).fit(X).net_.module_
    assert 0 < vae.history_["lr"].max() <= 0.002
    assert torch.equal(trained.decoder.weight, untrained.decoder.weight)
    assert not torch.equal(trained.prior.weight, untrained.prior.weight)


def test_a_parallel_search_over_its_settings_equals_the_serial_one(X, quick):
    vae = CNVAETransformer(**quick, architecture=TwoLevels)
    grid = {"architecture_params": [{"widths": (1, 1)}, {"widths": np.array([4, 2])}]}
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        serial, parallel = (
            GridSearchCV(vae, grid, cv=2, n_jobs=n, error_score="raise").fit(X)
            for n in (1, 2)
        )
    assert_array_equal(*[s.cv_results_["mean_test_score"] for s in (serial, parallel)])
    copy = pickle.loads(cloudpickle.dumps(parallel))
    assert_array_equal(copy.transform(X), serial.transform(X))


@pytest.mark.parametrize("architecture", [TwoLevels, FAMILY])
def test_it_is_saved_by_name_and_opens_only_with_its_class(
    architecture, X, quick, tmp_path
):
    vae = CNVAETransformer(**quick, architecture=architecture)
    vae.set_params(architecture_params={"widths": [3, 1]}).fit(X).save(tmp_path / "m")
    with pytest.raises(ValueError, match="give its class or Family"):
        CNVAETransformer.load(tmp_path / "m")
    with pytest.raises(ValueError, match="not 'fast'"):
        CNVAETransformer.load(tmp_path / "m", architecture="fast")
    loaded = CNVAETransformer.load(tmp_path / "m", architecture=architecture)
    assert loaded.get_params() == vae.get_params()
    assert_array_equal(loaded.sample(3), vae.sample(3))
    assert len(loaded.partial_fit(X).history_) == 3


def test_a_saved_model_outlives_a_change_of_defaults(X, quick, tmp_path):
    network = two_levels()
    vae = CNVAETransformer(**quick, architecture=network).fit(X)
    vae.save(tmp_path / "model")
    network.__init__.__defaults__ = ((5, 5), 2.0, nn.SiLU)
    loaded = CNVAETransformer.load(tmp_path / "model", network)
    assert_array_equal(loaded.sample(3), vae.sample(3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": TwoLevels(7)}, "not an instance"),
        ({"architecture": nn.Linear}, "subclass of Network"),
        ({"architecture": Family("fast", {})}, "another name"),
        ({"architecture": FAMILY}, "no network with spatial latents"),
        ({"architecture_params": {"width": 3}}, r"takes \['widths', 'gain'"),
        ({"architecture_params": {"activation": nn.ReLU}}, "plain data"),
        ({"architecture_params": [3]}, "must be a dict"),
    ],
)
def test_mistakes_are_named(settings, message, X):
    with pytest.raises(ValueError, match=message):
        NVAETransformer(**{"architecture": TwoLevels} | settings).fit(X)
