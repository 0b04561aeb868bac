"""A few seeds of the calibration benchmark, with all its nuisances at once."""

import pytest

from benchmarks.cells.calibration import calibrate


@pytest.mark.parametrize("design", ["clips", "conditions", "unrepeated"])
def test_no_signal_scores_0_and_the_true_model_1(design):
    means = calibrate(design, "all", n_seeds=10)
    assert abs(means["null"]) < 0.05
    assert means[["null covered", "difference covered"]].min() >= 0.9
    if design != "unrepeated":
        assert means["normalized_r"] == pytest.approx(1, abs=0.05)
        assert means["true covered"] >= 0.9
