"""The scores of one latent code against known factors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from rofl_sk._validation import check_number

SCORES = ("disentanglement", "completeness", "informativeness")


@dataclass(frozen=True, eq=False, repr=False)
class DCIResult:
    """The scores of one latent code, from :meth:`DCIScorer.evaluate`.

    Attributes
    ----------
    disentanglement : float
        From 0 to 1: how far each latent serves a single factor.
    completeness : float
        From 0 to 1: how far each factor is read from a single latent.
    informativeness : float
        The mean of `r2`, negative values included.
    n_active_latents : int
        Another name of `n_varying_latents`, which is the one to use.
    r2 : Series of shape (n_factors,)
        Held-out R² of each factor, under its name. A categorical factor has its
        balanced accuracy instead, rescaled like R² so that chance is 0.
    importances : ndarray of shape (n_latents, n_factors)
        The importance of each latent to each factor.
    latent_disentanglement : ndarray of shape (n_latents,)
        NaN for a latent that has no importance.
    factor_completeness : Series of shape (n_factors,)
        NaN for a factor to which no latent is important.
    correlations : ndarray of shape (n_latents, n_factors)
        Pearson's r of each latent with each factor, or the correlation ratio η with a
        categorical one.
    undefined : dict of str to str
        For each score that is NaN or leaves factors out, the reason.
    resamples : DataFrame of shape (n_resamples, 3) or None
        The three scores in each bootstrap resample, if `evaluate` made any.
    accuracy : Series of shape (n_factors,) or None
        The share of rows whose class is read correctly, and NaN for a continuous
        factor. None if no factor is categorical.
    counted : ndarray of bool of shape (n_latents,) or None
        Which latents are scored: all, unless the scorer has `drop_inactive`.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import DCIScorer
    >>> y = np.random.default_rng(0).normal(size=(200, 2))
    >>> Z = y[:, ::-1] * [3, -1]
    >>> DCIScorer().fit(Z[:100], y[:100]).evaluate(Z[100:], y[100:]).to_frame()
             r2  completeness  best_latent  best_correlation
    factor
    0       1.0           1.0            1              -1.0
    1       1.0           1.0            0               1.0
    """

    disentanglement: float
    completeness: float
    informativeness: float
    n_active_latents: int
    r2: pd.Series
    importances: np.ndarray
    latent_disentanglement: np.ndarray
    factor_completeness: pd.Series
    correlations: np.ndarray
    undefined: dict[str, str]
    resamples: pd.DataFrame | None = None
    accuracy: pd.Series | None = None
    counted: np.ndarray | None = None

    def __repr__(self) -> str:
        shown = (f"{n}={getattr(self, n)}" for n in (*SCORES, "n_varying_latents"))
        return f"DCIResult({', '.join(shown)})"

    @property
    def n_varying_latents(self) -> int:
        """How many latents vary, by the scorer's `varying_`.

        A VAE's *active* latents are far fewer: those with a KL above 0.1 nats.
        """
        return self.n_active_latents

    @property
    def best_latent(self) -> pd.Series:
        """The position of the latent that correlates most with each factor."""
        best = np.nan_to_num(np.abs(self.correlations), nan=-1.0).argmax(axis=0)
        return pd.Series(best, self.r2.index, name="best_latent")

    @property
    def best_correlation(self) -> pd.Series:
        """Pearson's r, with its sign, of each factor with its `best_latent`."""
        r = self.correlations[self.best_latent, np.arange(len(self.r2))]
        return pd.Series(r, self.r2.index, name="best_correlation")

    def _strengths(self) -> np.ndarray:
        """The sizes of the correlations, for the latents and factors that count."""
        r = self.correlations[:, self.r2.notna()]
        return np.nan_to_num(np.abs(r if self.counted is None else r[self.counted]))

    @property
    def sap(self) -> float:
        """Separated attribute predictability (SAP), from 0 to 1.

        This is the mean over factors of the best single latent's squared correlation,
        less that of the second best. It needs two latents, and no probe.
        """
        squares = np.sort(self._strengths() ** 2, axis=0)
        return float(np.mean(squares[-1] - squares[-2])) if len(squares) > 1 else np.nan

    @property
    def mcc(self) -> float:
        """The mean correlation coefficient (MCC), from 0 to 1.

        Each factor is matched with a latent of its own, so that the mean of ``|r|`` is
        largest. A factor that is left without one counts as 0.
        """
        strengths = self._strengths()
        matched = linear_sum_assignment(strengths, maximize=True)
        return float(strengths[matched].sum() / strengths.shape[1])

    def confidence_interval(self, confidence_level: float = 0.95) -> pd.DataFrame:
        """Return the bootstrap's interval for each of the three scores.

        These are the percentiles of `resamples`, shifted so that their median falls on
        the score. They cover the choice of the evaluated rows, for this fitted probe.

        Parameters
        ----------
        confidence_level : float, default=0.95
            The share of the resamples that an interval holds.

        Returns
        -------
        DataFrame of shape (3, 2)
            The bounds ``low`` and ``high``, by score.
        """
        level = check_number(confidence_level, "confidence_level", 0, 1, strict=True)
        if self.resamples is None:
            raise ValueError(
                "This result has no resamples. Pass n_resamples=1000 to evaluate."
            )
        scores = pd.Series({name: getattr(self, name) for name in SCORES})
        bounds = self.resamples.quantile([(1 - level) / 2, (1 + level) / 2])
        bounds += scores - self.resamples.quantile(0.5)
        return bounds.set_axis(["low", "high"]).clip([0, 0, -np.inf], 1, axis=1).T

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each factor."""
        columns = (
            self.r2,
            self.accuracy,  # concat drops None
            self.factor_completeness,
            self.best_latent,
            self.best_correlation,
        )
        return pd.concat(columns, axis=1).rename_axis("factor")
