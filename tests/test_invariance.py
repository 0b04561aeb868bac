"""A result depends on the numbers that it is given, and not on how they are held.

Each public estimator and function that takes arrays or counts has a row in a table.
The data are small whole numbers, so that every dtype holds them exactly.
"""

import copy
import dataclasses
import inspect
import itertools
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA

import rofl_sk
from rofl_sk import baselines, benchmark, datasets, flow, gsm, metrics, plotting, vae
from rofl_sk._fields.names import pixel_names

pytestmark = pytest.mark.filterwarnings("ignore")  # tiny fits do not converge

rng = np.random.default_rng(0)


def whole(*shape, top=100):
    return rng.integers(-top, top + 1, shape).astype(np.float64)


Z = whole(140, 4, top=15)
Y = np.abs(Z @ whole(4, 3, top=1) + whole(140, 3, top=9))
REPEATS = Y + np.abs(whole(3, 140, 3, top=9))
TRIALS = np.arange(140.0) // 20
FLOW = whole(24, 2 * 5 * 5, top=2)
DENSE = whole(2, 40, 40, 2)
OUTPUTS = whole(140, 9)
# 0 and 1 are black and white in every dtype but the unsigned.
PATCHES = (whole(40, 441) > 0).astype(np.float64)
IMAGE = (whole(26, 26) > 0).astype(np.float64)
MOVIE = np.array(
    [np.roll(np.kron(IMAGE[:8, :8], np.ones((4, 4))), t, 1) for t in range(6)]
)
FACTORS = np.array([[0, 0, 1, 0, 1], [0, 0, 0, 1, 1.0]])
SEEDED = {"random_state": 0}
QUICK = {"max_epochs": 1, "batch_size": 24, "device": "cpu"} | SEEDED
QUIET = {"verbose": 0}

# Each estimator, with what it is fitted on.
ESTIMATORS = {
    "ROFLGenerator": (flow.ROFLGenerator("transl", 0, size=17), FACTORS),
    "Hyperflow": (flow.Hyperflow(size=17, origin=(1, 2)), whole(5, 8)),
    "UniformMotion": (flow.UniformMotion(size=17, diameter=20), whole(5, 2)),
    "HeadingFlow": (flow.HeadingFlow(size=17), whole(5, 2)),
    "DenseFlowTransformer": (flow.DenseFlowTransformer(17, stride=20), DENSE),
    "DenseFlowWindow": (flow.DenseFlowWindow(17, 2, pixels_per_degree=8), DENSE),
    "VideoFlow": (flow.VideoFlow(3, 1, (0, 0), 8, 100, **QUIET), MOVIE[:2]),
    "MotionEnergy": (
        baselines.MotionEnergy(
            resolution=16, spatial_frequencies=(4,), temporal_frequencies=(2,), **QUIET
        ),
        MOVIE,
    ),
    "MTPopulation": (baselines.MTPopulation(16, speeds=(16, 100)), FLOW),
    "MSTdNMF": (baselines.MSTdNMF(2, max_samples=10, max_iter=2, **SEEDED), FLOW),
    "RandomFeatures": (baselines.RandomFeatures(100, **SEEDED), FLOW),
    "CenterSurroundFilters": (gsm.CenterSurroundFilters(), PATCHES[:4]),
    "GSMMixture": (gsm.GSMMixture(1, max_iter=2, **SEEDED), OUTPUTS),
    "V1Transformer": (gsm.V1Transformer(max_iter=2, **SEEDED), PATCHES),
    "V1Regressor": (
        gsm.V1Regressor(pixels_per_degree=9, n_orientations=4),
        *(PATCHES, Y[:40]),
    ),
    "SizeTuningRegressor": (
        gsm.SizeTuningRegressor(),
        np.array([[1.0], [2], [3], [4], [6], [9], [14], [20]]),
        np.array([[2.0, 9, 20, 27, 22, 14, 11, 10], [1, 3, 8, 14, 25, 30, 25, 22]]).T,
    ),
    "DCIScorer": (metrics.DCIScorer(), Z, Y),
    "BrainAlignmentScorer": (metrics.BrainAlignmentScorer(lags=(0, 3), cv=2), Z, Y),
    "CNVAETransformer": (vae.CNVAETransformer(**QUICK), FLOW),
}
# These differ from CNVAETransformer only in their network.
SIBLINGS = {"AETransformer", "CNAETransformer", "NVAETransformer", "VAETransformer"}
WITHOUT_INPUT = {"NaturalFlowGenerator"}


@cache
def fitted(name):
    estimator, *data = ESTIMATORS[name]
    return clone(estimator).fit(*data)


@cache
def neurons():
    return gsm.ModelNeurons(gsm.GSMMixture.from_pretrained())


def method(estimator, name):
    return lambda *args: getattr(fitted(estimator), name)(*args)


def output(model, X):
    return model.transform(X) if hasattr(model, "transform") else model.predict(X)


def fit_and_transform(name):
    def run(*args):
        *data, params = args
        model = clone(ESTIMATORS[name][0]).set_params(**params)
        return output(model.fit(*data), data[0])

    return run


def drawn(plot):
    return lambda *args, **kwargs: plot(*args, ax=Figure().add_subplot(), **kwargs)


LINEAR = PCA(2, svd_solver="full").fit(FLOW)
CNVAE = "CNVAETransformer"

# Each call: a function and its arguments. Arrays and integers are varied.
CALLS = {
    name: (fit_and_transform(name), *data, estimator.get_params())
    for name, (estimator, *data) in ESTIMATORS.items()
} | {
    "ROFLGenerator.sample": (lambda n: flow.ROFLGenerator(**SEEDED).sample(n), 100),
    "ROFLGenerator.depth": (method("ROFLGenerator", "depth"), FACTORS),
    "NaturalFlowGenerator": (
        lambda depth, size, n: flow.NaturalFlowGenerator(
            size, n, [depth], **SEEDED
        ).sample(n),
        *(1 + np.abs(whole(9, 9, top=9)), 50, 20),
    ),
    "DenseFlowTransformer.locate": (method("DenseFlowTransformer", "locate"), DENSE),
    "motion_tuning": (flow.motion_tuning, LINEAR, np.array([-90, 90.0]), Y[:2, 0]),
    "MotionTuning": (
        flow.MotionTuning,
        np.array([-90, 90.0]),
        Y[:3, 0],
        whole(2, 3, 1),
    ),
    "receptive_fields": (flow.receptive_fields, LINEAR, FLOW[:2]),
    "preferred_flow": (flow.preferred_flow, LINEAR, FLOW, 1),
    "CNVAE.transform": (method(CNVAE, "transform"), FLOW),
    "CNVAE.endpoint_error": (method(CNVAE, "endpoint_error"), FLOW),
    "CNVAE.score": (method(CNVAE, "score"), FLOW),
    "CNVAE.traverse": (method(CNVAE, "traverse"), FLOW[:2], 100, np.array([-1.0, 1])),
    "CNVAE.inverse_transform": (
        method(CNVAE, "inverse_transform"),
        whole(2, 320, top=2),
    ),
    "CNVAE.sample": (method(CNVAE, "sample"), 100),
    "CNVAE.fine_tune": (
        lambda X, n: (
            copy.deepcopy(fitted(CNVAE))
            .fine_tune(X, max_time=None, max_epochs=1, batch_size=n)
            .transform(X)
        ),
        *(FLOW, 24),
    ),
    "DCIScorer.evaluate": (method("DCIScorer", "evaluate"), Z, Y),
    "Alignment.evaluate": (method("BrainAlignmentScorer", "evaluate"), Z, REPEATS),
    "Alignment.groups": (
        lambda Z, Y, groups, lags: metrics.lagged_ridge(Z, Y, lags, groups=groups),
        *(Z, Y, TRIALS, (0, 3)),
    ),
    "lagged_ridge": (metrics.lagged_ridge, Z, Y, (1, 10), np.array([1.0, 100])),
    "LaggedReadOut.predict": (lambda X: metrics.lagged_ridge(Z, Y).predict(X), Z),
    "exact_importances": (metrics.exact_importances, Z, Y, whole(3, 4, top=2)),
    "linear_cka": (metrics.linear_cka, Z, Y),
    "procrustes_distance": (metrics.procrustes_distance, Z, Y),
    "noise_ceiling": (metrics.noise_ceiling, REPEATS),
    "mutual_information": (
        lambda Z, Y, n: metrics.mutual_information(Z, Y, method="bins", n_bins=n),
        *(Z, Y, 20),
    ),
    "mutual_information_gap": (metrics.mutual_information_gap, Z, Y),
    "compare_models": (
        lambda a, b, n: metrics.compare_models({"a": a, "b": b}, n_resamples=n),
        *(whole(12), whole(12), 120),
    ),
    "score_on_neurons": (
        lambda X, Y, groups, n: benchmark.score_on_neurons(
            {"a": np.abs}, X, Y, groups, n_folds=n, controls=False, **QUIET
        ),
        *(Z, Y, TRIALS, 2),
    ),
    "evaluate": (
        lambda X, Y, trial, ids, covariates, n: (
            benchmark.evaluate(
                {"a": np.abs},
                datasets.Recording(X, Y, 1, trial, ids, covariates),
                cv=n,
                controls=False,
                history=n,
            ).summary
        ),
        *(Z, Y, TRIALS, np.arange(140.0) % 120, Z[::-1, 0].copy(), 2),
    ),
    "Recording.from_spikes": (
        lambda X, spikes, frames, n: datasets.Recording.from_spikes(
            X, [spikes], frames, bin_width=n
        ),
        *(Z[:6], whole(50), np.arange(-100.0, 101, 40), 20),
    ),
    "load_task": (lambda n: benchmark.load_task("obj-1", n_samples=n), 120),
    "record_physiology": (
        lambda n: benchmark.record_physiology(lambda X: X[:, :2], size=n, fov=n),
        12,
    ),
    "GSMMixture.score_samples": (method("GSMMixture", "score_samples"), OUTPUTS),
    "GSMMixture.sample": (method("GSMMixture", "sample"), 100),
    "solve_ecm": (
        lambda X, n: gsm.solve_ecm(X, [[range(9)]], max_iter=n, **SEEDED),
        *(OUTPUTS, 2),
    ),
    "equalize_contrast": (gsm.equalize_contrast, OUTPUTS),
    "transform_image": (method("CenterSurroundFilters", "transform_image"), IMAGE),
    "ModelNeurons.respond": (lambda X: neurons().respond(X), PATCHES[:3]),
    "ModelNeurons.saliency": (lambda image: neurons().saliency(image), IMAGE),
    "saliency_map": (gsm.saliency_map, IMAGE),
    "V1Transformer.respond": (
        method("V1Transformer", "respond"),
        *(PATCHES[:3], np.array([10.0, 100])),
    ),
    "size_tuning": (
        lambda d: gsm.size_tuning(neurons(), d, [0.5]),
        np.array([7.0, 21]),
    ),
    "grating": (lambda d, n: gsm.grating(d, size=n, orientation=n), 20, 100),
    "annulus": (gsm.annulus, 16, 20),
    "flankers": (gsm.flankers, 100, 8, 7),
    "bar_display": (lambda a, n: gsm.bar_display(a, spacing=n), whole(3, 3), 100),
    "bin_spikes": (
        lambda spikes, frames, observed: datasets.bin_spikes(
            [spikes], frames, observed=[observed]
        ),
        *(whole(50), np.arange(-100.0, 101, 40), np.array([[-100, 70.0]])),
    ),
    "sample_patches": (
        lambda image, n, size: datasets.sample_patches([image], n, size=size, **SEEDED),
        *(IMAGE, 100, 21),
    ),
    "make_hyperflow": (lambda n: datasets.make_hyperflow(n, **SEEDED), 120),
    "simulate_mt_neurons": (
        lambda X, n: (
            datasets.simulate_mt_neurons(X, n, n_repeats=n, **SEEDED).responses
        ),
        *(FLOW, 16),
    ),
    "plot_flow": (
        lambda X, n: drawn(plotting.plot_flow)(X, fov=n, wheel=False),
        FLOW[0],
        45,
    ),
    "plot_receptive_field": (drawn(plotting.plot_receptive_field), IMAGE),
    "plot_bowtie": (
        lambda x, y, n: drawn(plotting.plot_bowtie)(x, y, bins=n),
        *Z.T[:2],
        16,
    ),
    "plot_saliency": (drawn(plotting.plot_saliency), IMAGE),
    "plot_predicted_responses": (
        drawn(plotting.plot_predicted_responses),
        Y,
        REPEATS[0],
        2,
    ),
}


def numbers(result):
    """Return every number in a result, or on an Axes, as one vector."""
    if isinstance(result, Axes):
        meshes = [*result.images, *result.collections]
        result = [a.get_array() for a in meshes] + [
            a.get_xydata() for a in result.lines
        ]
    if dataclasses.is_dataclass(result):
        result = vars(result)
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, pd.DataFrame):
        result = result.select_dtypes("number")
    if isinstance(result, list | tuple):
        return np.concatenate([[], *map(numbers, result)])
    if result is None or isinstance(result, str | pd.Index):
        return np.empty(0)
    return np.ma.filled(np.ma.asarray(result, np.float64), np.nan).ravel()


def call(name, change=lambda i, argument: argument):
    function, *arguments = CALLS[name]
    return numbers(function(*itertools.starmap(change, enumerate(arguments))))


expected = cache(call)


def assert_same(result, reference, message=""):
    tolerance = 1e-3 * np.median(np.abs(reference[np.abs(reference) > 0]))
    assert_allclose(result, reference, rtol=1e-3, atol=tolerance, err_msg=message)


def arrays_of(name):
    return [i for i, x in enumerate(CALLS[name][1:]) if isinstance(x, np.ndarray)]


WITH_ARRAYS = list(filter(arrays_of, CALLS))


def awkward(array):
    """Big-endian, in Fortran's order, with a negative stride, and read-only."""
    array = np.asfortranarray(array[::-1].astype(">f8"))[::-1]
    array.flags.writeable = False
    return array


def nullable(array):
    table = {1: pd.Series, 2: pd.DataFrame}.get(array.ndim)
    return (
        table(array, index=np.arange(len(array))[::-1]).astype("Int8")
        if table
        else array
    )


FORMS = {
    "nested list": np.ndarray.tolist,
    "awkward memory": awkward,
    "int8": lambda array: array.astype(np.int8),
    "float16 with nothing masked": lambda array: np.ma.array(array, np.float16),
    "nullable table": nullable,
    "tensor": lambda array: torch.tensor(
        array, dtype=torch.float32, requires_grad=True
    ),
}


@pytest.mark.parametrize("name", WITH_ARRAYS)
def test_container_dtype_and_memory_order(name):
    for label, form in FORMS.items():
        result = call(
            name, lambda i, x, form=form: form(x) if i in arrays_of(name) else x
        )
        assert_same(result, expected(name), label)


def narrow(value):
    if isinstance(value, dict):
        return {key: narrow(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(narrow, value))
    return np.int8(value) if type(value) is int and value < 128 else value


@pytest.mark.parametrize(
    "name", [n for n, row in CALLS.items() if {int, dict, tuple} & set(map(type, row))]
)
def test_narrow_integers(name):
    assert_same(call(name, lambda i, x: narrow(x)), expected(name))


@pytest.mark.parametrize("name", WITH_ARRAYS)
def test_what_lies_under_a_mask_plays_no_part(name):
    """It is missing, as NaN is. Where nothing may be missing, the call is refused."""

    def with_hole(index, filler):
        def change(i, array):
            if i != index:
                return array
            hole = np.arange(array.size).reshape(array.shape) == array.size // 2
            return np.ma.array(np.where(hole, filler, array), mask=hole)

        return call(name, change)

    for index in arrays_of(name):
        try:
            result = with_hole(index, -999)
        except ValueError as error:
            message = str(error)
            assert re.search("NaN|mask|missing", message)
        else:
            assert_allclose(result, with_hole(index, 1), err_msg=f"argument {index}")


def shuffled(table):
    return table.iloc[:, np.roll(np.arange(table.shape[1]), 1)]


@pytest.mark.parametrize(
    "name", [n for n, row in ESTIMATORS.items() if row[1].ndim == 2]
)
def test_columns_with_integer_labels_go_by_label_or_are_refused(name):
    estimator, *data = ESTIMATORS[name]
    tables = [pd.DataFrame(x, columns=7 + np.arange(x.shape[1])) for x in data]
    model = clone(estimator).fit(*tables)
    assert_same(numbers(output(model, shuffled(tables[0]))), expected(name))
    if len(tables) == 2:
        try:
            score = model.score(tables[0], shuffled(tables[1]))
        except ValueError as error:
            score = str(error)
        assert score == model.score(*tables) or "same order" in str(score)


@pytest.mark.parametrize(
    "name", [n for n, row in CALLS.items() if any(x is FLOW for x in row)]
)
def test_the_librarys_own_columns_of_flow_go_by_name(name):
    table = shuffled(pd.DataFrame(FLOW, columns=pixel_names(5)))
    assert_same(call(name, lambda i, x: table if x is FLOW else x), expected(name))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("DenseFlowTransformer", [0]),
        ("RandomFeatures", [0]),
        ("DCIScorer", [0]),
        ("BrainAlignmentScorer", [0]),
        ("linear_cka", [0]),
        ("procrustes_distance", [1]),
        ("mutual_information", [0, 1]),
        ("mutual_information_gap", [0, 1]),
        ("noise_ceiling", [0]),
        ("score_on_neurons", [0, 1]),
        ("saliency_map", [0]),
        ("plot_flow", [0]),
    ],
)
def test_units_that_the_method_does_not_depend_on(name, arguments):
    for factor in 2.0**-20, 2.0**20:
        result = call(name, lambda i, x, k=factor: k * x if i in arguments else x)
        assert_same(result, expected(name), f"times {factor}")


def fit_interrupted(model, data, at_call):
    """Press Ctrl-C at this call of `fit` into the library. Return their number."""
    package, n_calls, tracer = str(Path(rofl_sk.__file__).parent), 0, sys.gettrace()

    def trace(frame, event, arg):
        nonlocal n_calls
        code = frame.f_code
        if (
            code.co_filename.startswith(package)
            and not code.co_flags & inspect.CO_GENERATOR
        ):
            n_calls += 1
            if n_calls == at_call:
                raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        model.fit(*data)
    finally:
        sys.settrace(tracer)
    return n_calls


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_interrupted_fit_leaves_the_old_model_or_none(name):
    estimator, *data = ESTIMATORS[name]
    other = [x[::-1] / 2 for x in data[:1]] + data[1:]
    old = clone(estimator).fit(*data)
    n_calls = fit_interrupted(clone(estimator).fit(*data), other, None)
    for at_call in n_calls // 2 + 1, n_calls:
        with pytest.raises(KeyboardInterrupt):
            fit_interrupted(old, other, at_call)
        assert_same(numbers(output(old, data[0])), expected(name))
    new = clone(estimator)
    with pytest.raises(KeyboardInterrupt):
        fit_interrupted(new, data, n_calls // 2 + 1)
    assert vars(new).keys() == vars(estimator).keys()


@pytest.mark.parametrize(
    "name", [n for n, (e, *_) in ESTIMATORS.items() if hasattr(e, "save")]
)
def test_saving_under_the_home_folder_with_a_checksum(name, tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    model = fitted(name)
    model.save("~/model")
    loaded = type(model).load("~/model")
    assert_same(numbers(loaded.transform(ESTIMATORS[name][1])), expected(name))
    content = (tmp_path / "model").read_bytes()
    (tmp_path / "model").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(ValueError, match="checksum"):
        type(model).load("~/model")


def test_every_public_estimator_is_in_the_table():
    names = {
        name
        for package in (baselines, flow, gsm, metrics, vae)
        for name, value in inspect.getmembers(package, inspect.isclass)
        if issubclass(value, BaseEstimator)
    }
    assert names - SIBLINGS - WITHOUT_INPUT == set(ESTIMATORS)
