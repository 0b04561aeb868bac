import json
import pickle
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from rofl_sk import CNVAETransformer
from rofl_sk.vae.networks.published._authors import authors_names

GOLDEN = dict(np.load(Path(__file__).parents[1] / "golden" / "published_narrow.npz"))
CONFIG = json.loads(str(GOLDEN["config"]))
STATE = {
    name.removeprefix("model/"): torch.tensor(values)
    for name, values in GOLDEN.items()
    if name.startswith("model/")
}


def write(folder, state=STATE, entries=(), **changes):
    """Write a run's two files, as the authors' scripts do."""
    stats = defaultdict(dict, loss={1: np.float32(0.5), 2: np.float64(0.4)})
    content = {"model": state, "model_ema": None, "optim": {}, "scaler": {}}
    content["metadata"] = {"stats": stats, "steps": np.arange(3), "n": np.int64(2)}
    torch.save(content | dict(entries), folder / "model.pt")
    (folder / "ConfigVAE.json").write_text(json.dumps(CONFIG | changes))
    return folder / "model.pt", folder / "ConfigVAE.json"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def model(files):
    return CNVAETransformer.import_checkpoint(*files)


@torch.no_grad()
def test_the_network_computes_what_the_authors_code_does(model):
    Z = model.transform(GOLDEN["flow"])
    assert_allclose(Z, GOLDEN["latents"], atol=1e-5)
    flow = model.inverse_transform(Z).reshape(8, 2, 17, 17)
    assert_allclose(flow, GOLDEN["reconstruction"], atol=1e-5)
    terms = model.net_.module_(torch.tensor(GOLDEN["flow"]), torch.zeros(8, 40))
    kl = np.bincount(model.latent_groups_, terms.kl)
    assert_allclose(kl, GOLDEN["kl_per_group"], atol=1e-5)
    assert_allclose(terms.distortion, GOLDEN["weighted_endpoint_error"], rtol=1e-5)


def test_an_imported_model_is_saved_and_trained_like_any(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = CNVAETransformer.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    Z = model.transform(GOLDEN["flow"])
    assert_array_equal(loaded.transform(GOLDEN["flow"]), Z)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(GOLDEN["flow"]), Z)
    loaded.set_params(device="cpu").partial_fit(GOLDEN["flow"])
    assert np.isfinite(loaded.latent_kl_).all()


def test_another_shape_is_read_from_the_configuration(tmp_path):
    shape = {"channels": 2, "groups": [3, 3], "latents": 2, "kernel": 4}
    shape |= {"pre_cells": 1, "post_cells": 2, "encoder_cells": 1, "decoder_cells": 1}
    shape |= {"encoder_convs": 1, "decoder_convs": 2}
    X = np.random.default_rng(0).normal(0, 0.2, (4, 2, 11, 11))
    own = CNVAETransformer(
        architecture="paper", architecture_params=shape, max_epochs=0
    )
    network = own.fit(X).net_.module_
    state = {
        theirs: network.get_parameter(n).data
        for n, theirs in authors_names(network).items()
    }
    state["prior_ftr0"] = state["prior_ftr0"][0]
    state |= {
        f"expand.{i}.weight": state[f"expand.{i}.weight"].transpose(0, 1)
        for i in range(6)
    }
    config = {"input_sz": 11, "ker_sz": 4, "n_ch": 2, "n_latent_per_group": 2}
    config |= {"n_latent_scales": 2, "n_groups_per_scale": 3, "ada_groups": False}
    config |= {"n_pre_cells": 1, "n_post_cells": 2, "n_enc_cells": 1, "n_dec_cells": 1}
    config |= {"n_enc_nodes": 1, "n_dec_nodes": 2}
    model = CNVAETransformer.import_checkpoint(*write(tmp_path, state, **config))
    assert model.architecture_params == shape
    assert_array_equal(model.transform(X), own.transform(X))


def test_the_moving_average_is_taken_on_request(files, tmp_path):
    average = STATE | {"out.bias": torch.ones(2)}
    both = write(tmp_path, entries={"model_ema": average})
    for ema, state in (False, STATE), (True, average):
        network = CNVAETransformer.import_checkpoint(*both, ema=ema).net_.module_
        assert_array_equal(network.head[-1].bias.data, state["out.bias"])
    with pytest.raises(ValueError, match="ema=False"):
        CNVAETransformer.import_checkpoint(*files, ema=True)


def test_a_file_from_numpy_1_and_a_gpu_opens(files, model, tmp_path):
    with zipfile.ZipFile(files[0]) as new, zipfile.ZipFile(tmp_path / "a", "w") as old:
        for name in new.namelist():
            content = new.read(name)
            if name.endswith("data.pkl"):
                assert b"numpy._core" in content
                assert b"\x03\0\0\0cpu" in content
                content = content.replace(b"numpy._core", b"numpy.core")
                content = content.replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:1")
            old.writestr(name, content)
    opened = CNVAETransformer.import_checkpoint(tmp_path / "a", files[1])
    assert_array_equal(
        opened.transform(GOLDEN["flow"]), model.transform(GOLDEN["flow"])
    )


def test_no_code_in_the_file_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    allowed = torch.serialization.get_safe_globals()
    with pytest.raises(ValueError, match="not safe to open"):
        CNVAETransformer.import_checkpoint(*write(tmp_path, {}, {"metadata": Trap()}))
    assert not (tmp_path / "ran").exists()
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_bn": True, "res_eps": 1.0}, r"res_eps=1.0.*use_bn=True"),
        ({"compress": False}, "compress=False"),
        ({"n_groups_per_scale": 6}, "Missing: .*one run"),
        ({"n_latent_per_group": 6}, r"should have the shape \(12, 32, 2, 2\)"),
        ({"n_ch": 10**9}, "not built: channels"),
        ({"input_sz": "17"}, "input_sz"),
        ({"state": STATE | {"out.bias": torch.full((2,), np.nan)}}, "out.bias.*NaN"),
    ],
)
def test_what_cannot_be_built_is_named(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        CNVAETransformer.import_checkpoint(*write(tmp_path, **changes))


def test_swapped_files_are_refused(files):
    with pytest.raises(ValueError, match=r"model\.pt is not a JSON file"):
        CNVAETransformer.import_checkpoint(*files[::-1])


@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_file_is_refused(seed, files, tmp_path):
    content = bytearray(files[0].read_bytes())
    place = np.random.default_rng(seed).integers(len(content) - 512)
    content[place : None if seed % 2 else place + 512] = b"\xff" * 512
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(ValueError, match="damaged or cut off"):
        CNVAETransformer.import_checkpoint(tmp_path / "model.pt", files[1])
