"""Choose each neuron's ridge penalty and STRF rank by cross-validation.

An approximate marginal likelihood gives the first penalty, and the search moves along
the grid while the held-out deviance falls. Its fits have a loose tolerance, as they
only have to rank the candidates.
"""

from dataclasses import dataclass, replace

import numpy as np

from rofl_sk._trials import Folds
from rofl_sk.readouts._glm import Fits, WhiteLatents
from rofl_sk.readouts._lbfgs import minimize

_TOLERANCE, _STEPS, _PILOT_STEPS = 2e-5, 100, 6
_TIE = 0.2  # in units of the loss of one bin
_WORTH_A_RANK = 1e-4  # for each bin; responses have unit variance or unit mean


@dataclass(frozen=True)
class _State:
    """Fits to each fold of some neurons, with their solutions and held-out losses."""

    fits: Fits
    x: np.ndarray
    loss: np.ndarray

    @classmethod
    def run(cls, fits: Fits, start: np.ndarray, steps: int = _STEPS) -> "_State":
        x = minimize(fits, start, _TOLERANCE, steps)[0]
        return cls(fits, x, fits.held_loss(x))

    def take(self, which: np.ndarray) -> "_State":
        return _State(self.fits.take(which), self.x[which], self.loss[which])

    def total(self, values: np.ndarray) -> np.ndarray:
        """Give each fit the sum of `values` over its neuron's folds."""
        return np.bincount(self.fits.neuron, values)[self.fits.neuron]

    def tie(self) -> np.ndarray:
        """Return the difference in the total loss that is too small to count."""
        return _TIE * self.total(self.loss) / self.total(self.fits.held.sum(axis=1))

    def beats(self, simpler: "_State") -> np.ndarray:
        """Tell whether the held-out loss is clearly below that of a lower rank."""
        margin = self.tie() + _WORTH_A_RANK * self.total(self.fits.held.sum(axis=1))
        return self.total(simpler.loss - self.loss) > margin


def _guess(
    fits: Fits, x: np.ndarray, alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each fit's best column of `alphas`, and the kernel to add to x.

    They maximise the marginal likelihood, assuming Gaussian errors and components that
    are independent in time. Penalties that shrink every component to 0 are left out,
    because their neighbours tie with them and the search could not move.
    """
    latents, n = fits.latents, fits.n_train[:, None]
    noise, products = fits.unexplained(x)
    evidence, kernels = [], []
    for alpha in alphas.T:
        stiffness = (alpha[:, None] + 1e-12 * latents.variances) / latents.variances
        gains = products / (n + stiffness)[:, None] @ products.mT
        kernels.append(np.linalg.eigh(gains).eigenvectors[..., -1])
        curvatures = n * latents.filtered_variances(kernels[-1])
        gain = np.vecdot(products.mT, kernels[-1][:, None]) ** 2
        cost = noise[:, None] * np.log1p(curvatures / stiffness)
        evidence.append(np.sum(gain / (curvatures + stiffness) - cost, axis=1))
    mild = np.count_nonzero(alphas < n * latents.variances.max(initial=0), axis=1)
    best = np.minimum(np.argmax(evidence, axis=0), np.maximum(mild - 1, 0))
    return best, np.array(kernels)[best, np.arange(len(best))]


def _with_component(
    x: np.ndarray, kernels: np.ndarray | float, latents: WhiteLatents
) -> np.ndarray:
    """Append a component that has these kernels, and no weights yet."""
    component = np.zeros((len(x), len(latents.lags) + len(latents.variances)))
    component[:, : len(latents.lags)] = kernels
    return np.hstack([x, component])


def _walk(state: _State, alphas: np.ndarray, choice: np.ndarray) -> _State:
    """Move each neuron's `choice` of penalty while it helps. Ties go to the larger."""
    neuron = state.fits.neuron
    start = choice[neuron]
    for direction in 1, -1:
        moving = np.flatnonzero(choice[neuron] == start)
        while True:
            index = choice[neuron[moving]] + direction
            inside = (index >= 0) & (index < alphas.shape[1])
            if not inside.any():
                break
            moving, index = moving[inside], index[inside]
            old = state.take(moving)
            alpha = alphas[old.fits.neuron, index]
            new = _State.run(replace(old.fits, alpha=alpha), old.x)
            better = old.total(new.loss - old.loss) <= direction * old.tie()
            moving = moving[better]
            choice[neuron[moving]] = index[better]
            state.x[moving], state.loss[moving] = new.x[better], new.loss[better]
    return replace(
        state, fits=replace(state.fits, alpha=alphas[neuron, choice[neuron]])
    )


def _raise_rank(state: _State) -> _State | None:
    """Add a component, for the neurons that gain by it on one fold and then on all."""
    _, first, owner = np.unique(
        state.fits.neuron, return_index=True, return_inverse=True
    )
    pilot = state.take(first)
    kernels = _guess(pilot.fits, pilot.x, pilot.fits.alpha[:, None])[1]
    start = _with_component(state.x, kernels[owner], state.fits.latents)
    promising = _State.run(pilot.fits, start[first], _PILOT_STEPS).beats(pilot)[owner]
    if not promising.any():
        return None
    old = state.take(promising)
    new = _State.run(old.fits, start[promising])
    better = new.beats(old)
    return new.take(better) if better.any() else None


def search(
    latents: WhiteLatents,
    Y: np.ndarray,
    alphas: np.ndarray,
    poisson: bool,
    max_rank: int,
    folds: list[Folds],
) -> dict[int, tuple[int, np.ndarray]]:
    """Map each column of Y that has folds to its column of `alphas` and a rough fit.

    `alphas` has a rising row for each neuron, and `folds` a list for each.
    """
    masks = [
        (j, train, held)
        for j, y in enumerate(np.ascontiguousarray(Y.T))
        for train, held in folds[j]
        if np.any(train & (y != y[train.argmax()]))  # not constant
    ]
    if not masks:
        return {}
    x = _with_component(np.zeros((Y.shape[1], 1)), 1, latents)
    choice = np.zeros(len(x), np.intp)
    if alphas.shape[1] > 1 or len(latents.lags) > 1:
        choice, kernels = _guess(Fits.of(latents, Y, poisson), x, alphas)
        x = _with_component(x[:, :1], kernels, latents)
    rough = {j: x[j] for j, _, _ in masks}
    if alphas.shape[1] > 1 or max_rank > 1:
        fits = Fits.of(latents, Y, poisson, masks)
        fits = replace(fits, alpha=alphas[fits.neuron, choice[fits.neuron]])
        state: _State | None = _State.run(fits, x[fits.neuron])
        while state is not None:
            state = _walk(state, alphas, choice)
            rough |= zip(state.fits.neuron, state.x, strict=True)
            state = _raise_rank(state) if latents.rank(state.x[0]) < max_rank else None
    return {j: (choice[j], fit) for j, fit in rough.items()}
