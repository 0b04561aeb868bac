"""Which columns share a mixer in each component, and which covariances are tied."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rofl_sk._center_surround import N_POSITIONS, ORIENTATIONS

CENTER, SURROUNDS, JOINTS = 0, slice(1, 5), slice(5, 9)
"""Where the nine groups of the flexible layout are, in a list of them."""


class Tie(NamedTuple):
    """Groups whose covariances are rotated copies of one free matrix."""

    groups: list[int]
    turns: np.ndarray  # signed permutations, (n_groups, n_turns, n, n)

    def spread(self, matrix: np.ndarray) -> np.ndarray:
        """Map the free matrix (n, n) to one for each group (n_groups, n, n)."""
        return (self.turns @ matrix @ self.turns.mT).mean(axis=1)

    def pool(self, matrices: np.ndarray) -> np.ndarray:
        """Turn each group's matrix back and add them: the adjoint of `spread`."""
        turned = self.turns.mT @ matrices[:, None] @ self.turns
        return turned.mean(axis=1).sum(axis=0)

    def count_parameters(self) -> int:
        """Return the dimension of the symmetric matrices that the turns leave alone."""
        turns = self.turns[0]
        traces, of_squares = (
            np.trace(t, axis1=1, axis2=2) for t in (turns, turns @ turns)
        )
        return round(np.mean(traces**2 + of_squares) / 2)


class Layout(NamedTuple):
    """The structure of a mixture: all but its learned parameters."""

    columns: list[np.ndarray]  # of each group
    members: np.ndarray  # 1 where a component has a group, (n_components, n_groups)
    ties: list[Tie]
    prior_tie: np.ndarray  # averages the priors that are tied, (n_components,) * 2

    def count_parameters(self) -> int:
        """Return the number of free parameters."""
        n_priors = round(np.trace(self.prior_tie)) - 1
        return n_priors + sum(tie.count_parameters() for tie in self.ties)


def turn_matrix(n_phases: int) -> np.ndarray:
    """Return T such that ``T @ x`` are the outputs for the patch turned by 45°."""
    next_orientation = np.roll(np.eye(len(ORIENTATIONS)), 1, axis=0)
    next_position = np.roll(np.eye(N_POSITIONS), 1, axis=0)
    center = np.kron(next_orientation, np.eye(n_phases))
    surround = np.kron(next_orientation, np.kron(next_position, np.eye(n_phases)))
    if n_phases == 2:  # an odd filter at 180 degrees is minus the one at 0
        center[1] *= -1
        surround[1 : 2 * N_POSITIONS : 2] *= -1
    corner = np.zeros((len(center), len(surround)))
    return np.block([[center, corner], [corner.T, surround]])


def _untied(columns: list[np.ndarray]) -> list[Tie]:
    return [Tie([g], np.eye(len(c))[None, None]) for g, c in enumerate(columns)]


def _tie_by_rotation(
    groups: list[int], columns: list[np.ndarray], n_phases: int
) -> Tie:
    turn = turn_matrix(n_phases)
    powers = np.array([np.linalg.matrix_power(turn, k) for k in range(N_POSITIONS)])
    first = columns[groups[0]]
    turns = [
        powers[k :: len(groups)][:, columns[group]][:, :, first]
        for k, group in enumerate(groups)
    ]
    return Tie(groups, np.array(turns))


def split_columns(n_features: int, n_center: int | None) -> list[np.ndarray]:
    """Return the columns of the centre and of each surround."""
    if n_center is None:
        if n_features % 9:
            raise ValueError(
                "n_center=None takes a ninth of the columns as the centre, but X has "
                f"{n_features} feature(s). Set n_center."
            )
        n_center = n_features // 9
    if n_features <= n_center or (n_features - n_center) % 4:
        raise ValueError(
            f"X must hold n_center={n_center} columns and then four surround groups "
            f"of equal size, but it has {n_features} feature(s)."
        )
    return [np.arange(n_center), *np.arange(n_center, n_features).reshape(4, -1)]


def make_layout(
    n_features: int,
    n_center: int | None = None,
    symmetry: str | None = None,
    mixer: str = "flexible",
) -> Layout:
    """Lay out a mixture; the arguments are those of `GSMMixture`."""
    center, *surrounds = split_columns(n_features, n_center)
    if mixer == "shared":
        columns, members, tied = [np.arange(n_features)], np.ones((1, 1)), [[0]]
    else:
        columns = [center, *surrounds, *(np.r_[center, s] for s in surrounds)]
        members = np.zeros((5, 9))
        members[4, CENTER] = 1
        members[:, SURROUNDS] = 1 - np.eye(5, 4)
        members[:, JOINTS] = np.eye(5, 4)
        tied = [[0], [1, 2, 3, 4], [5, 6, 7, 8]]
    if symmetry is None:
        ties = _untied(columns)
    elif (len(center), n_features) in ((4, 36), (8, 72)):
        ties = [_tie_by_rotation(g, columns, len(center) // 4) for g in tied]
    else:
        raise ValueError(
            "symmetry='rotation' needs the columns of CenterSurroundFilters: 72 with "
            f"8 in the centre, or 36 with 4. Got {n_features} with {len(center)}."
        )
    prior_tie = np.eye(len(members))
    if symmetry and mixer == "flexible":
        prior_tie[:4, :4] = 1 / 4
    return Layout(columns, members, ties, prior_tie)


def _check_component(component: Any, n_features: int) -> list[tuple[int, ...]]:
    try:
        groups = [tuple(group) for group in component]
    except TypeError as error:
        raise ValueError(
            "Each component must be a list of groups, and each group a sequence of "
            f"columns, as in [[(0, 1)], [(0,), (1,)]]; got the component {component!r}."
        ) from error
    flat = [column for group in groups for column in group]
    is_whole = all(isinstance(column, Integral) for column in flat)
    if not (is_whole and all(groups) and sorted(flat) == list(range(n_features))):
        raise ValueError(
            f"Each component must split the columns 0 to {n_features - 1} into groups, "
            f"using each column once; got {groups}."
        )
    return groups


def layout_of(components: Iterable[Any], n_features: int) -> Layout:
    """Lay out a mixture with no ties, given each component's groups of columns."""
    splits = [_check_component(component, n_features) for component in components]
    if not splits:
        raise ValueError("components must hold at least one component.")
    groups = list(dict.fromkeys(group for split in splits for group in split))
    members = np.array([[g in split for g in groups] for split in splits], dtype=float)
    columns = [np.array(group, dtype=np.intp) for group in groups]
    return Layout(columns, members, _untied(columns), np.eye(len(splits)))


def neuron_layout(n_phases: int, surround: str) -> Layout:
    """Lay out the vertical neuron's own mixture: "binary", "shared" or "none".

    Its columns are the centre and then, unless `surround` is "none", the vertical
    surround. The covariances are the same under a half turn.
    """
    center = np.arange(len(ORIENTATIONS) * n_phases)
    ring = len(center) + np.arange(N_POSITIONS * n_phases)
    together, apart = [np.r_[center, ring]], [center, ring]
    components = {"binary": [together, apart], "shared": [together], "none": [[center]]}
    n_features = sum(map(len, components[surround][0]))
    layout = layout_of(components[surround], n_features)
    half_turn = np.linalg.matrix_power(turn_matrix(n_phases), len(ORIENTATIONS))
    ties = [
        Tie([g], np.array([[np.eye(len(c)), half_turn[np.ix_(c, c)]]]))
        for g, c in enumerate(layout.columns)
    ]
    return layout._replace(ties=ties)


def neuron_rows(outputs: np.ndarray, n_columns: int) -> np.ndarray:
    """Return each neuron's first `n_columns`, as the vertical neuron would see them.

    Filter outputs (n, n_filters) become (4 * n, n_columns), a patch's four together.
    """
    turn = turn_matrix(outputs.shape[1] // 36)
    turns = np.hstack(
        [
            np.linalg.matrix_power(turn, k)[:, :n_columns]
            for k in range(len(ORIENTATIONS))
        ]
    )
    rows = outputs.take(np.abs(turns).argmax(axis=0), axis=1)
    rows *= turns.sum(axis=0)
    return rows.reshape(-1, n_columns)
