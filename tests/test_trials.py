import numpy as np
import pytest

from rofl_sk._trials import contiguous_folds, shift


@pytest.mark.parametrize("seed", range(10))
def test_shift_matches_a_loop(seed):
    rng = np.random.default_rng(seed)
    groups, values = rng.integers(2, size=5).repeat(3), np.arange(15)
    for lag in range(-17, 18):
        expected = [
            t + lag
            if 0 <= t + lag < 15
            and len(set(groups[min(t, t + lag) : max(t, t + lag) + 1])) == 1
            else -1
            for t in range(15)
        ]
        assert shift(values, lag, groups, -1).tolist() == expected


def test_folds_are_contiguous_and_keep_a_gap():
    observed = np.arange(100) % 50 < 20
    folds = contiguous_folds(observed, 4, 3, None)
    assert (np.sum([held for _, held in folds], axis=0) == 1).all()
    for train, held in folds:
        assert (held & observed).sum() == 10
        assert (np.diff(np.flatnonzero(held)) == 1).all()
        distances = np.subtract.outer(np.flatnonzero(train), np.flatnonzero(held))
        assert abs(distances).min() == 4


def test_folds_keep_trials_whole():
    groups = np.tile(np.arange(7).repeat([3, 9, 1, 4, 4, 6, 2]), 2)
    folds = contiguous_folds(np.ones(len(groups), dtype=bool), 3, 5, groups)
    assert [set(groups[held]) for _, held in folds] == [{0, 1, 2}, {3, 4}, {5, 6}]
    assert all((train == ~held).all() for train, held in folds)
