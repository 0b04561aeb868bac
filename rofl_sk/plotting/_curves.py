"""Training curves and tuning curves."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rofl_sk._optional import import_optional
from rofl_sk._validation import check_number, check_option
from rofl_sk.flow import MotionTuning
from rofl_sk.plotting._axes import get_axes, plot_family

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HISTORY_LABELS = {
    "endpoint_error": "endpoint error (rad/s)",
    "absolute_error": "mean absolute error",
    "loss": "loss",
    "kl": "KL (nats per scene)",
    "kl_groups": "KL (nats per scene)",
    "active_latents": "active latents",
    "beta": "β",
    "lr": "learning rate",
}


def plot_training_curves(
    history: pd.DataFrame,
    quantity: str = "endpoint_error",
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one quantity from a VAE's training history against the epoch.

    If the fit had a `validation_fraction`, the held-out curve is drawn too.

    Parameters
    ----------
    history : DataFrame
        A fitted model's ``history_``.
    quantity : str, default="endpoint_error"
        One of "endpoint_error", "loss", "kl", "active_latents", "beta" and "lr", or
        "kl_groups" for one curve for each latent group. Samples that are not flow have
        "absolute_error" in place of the first, which is then drawn by default.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import pandas as pd
    >>> from rofl_sk.plotting import plot_training_curves
    >>> history = pd.DataFrame({"epoch": [1, 2, 3], "kl": [40.0, 25.0, 22.0]})
    >>> plot_training_curves(history, "kl").get_ylabel()
    'KL (nats per scene)'
    """
    check_option(quantity, "quantity", list(_HISTORY_LABELS))
    if quantity == "endpoint_error" and "absolute_error" in history:
        quantity = "absolute_error"
    by_group = quantity == "kl_groups"
    curves = history.filter(regex=r"^kl_group_\d+$" if by_group else f"^{quantity}$")
    if curves.empty:
        raise ValueError(
            f"history has no {quantity} to draw: it has {len(history)} epochs and the "
            f"columns {list(history.columns)}."
        )
    curves = curves.astype(np.float64)
    ax = get_axes(ax)
    if by_group:
        groups = [name.removeprefix("kl_group_") for name in curves.columns]
        plot_family(ax, history["epoch"], curves.to_numpy(), groups, "group")
        ax.set_yscale("symlog", linthresh=0.1)
    else:
        ax.plot(history["epoch"], curves[quantity], ".-", label="training")
    if f"validation_{quantity}" in history:
        held_out = history[f"validation_{quantity}"].astype(np.float64)
        annealed = quantity == "loss" and "kl" in history
        label = "validation, at the full β" if annealed else "validation"
        ax.plot(history["epoch"], held_out, ".-", label=label)
        ax.legend()
    ax.locator_params("x", integer=True)
    ax.set(xlabel="epoch", ylabel=_HISTORY_LABELS[quantity])
    return ax


def plot_tuning(
    tuning: MotionTuning,
    latent: int,
    *,
    against: str = "direction",
    ylabel: str = "value of the latent",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the tuning curves of one latent or neuron.

    Parameters
    ----------
    tuning : MotionTuning
        From :func:`~rofl_sk.flow.motion_tuning`, or built from recorded responses.
    latent : int
        Which latent or neuron.
    against : {"direction", "speed"}, default="direction"
        "direction" draws one curve for each speed. "speed" draws the directions
        nearest to the preferred one and to its opposite.
    ylabel : str, default="value of the latent"
        The name and unit of the response.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from rofl_sk.flow import ROFLGenerator, motion_tuning
    >>> from rofl_sk.plotting import plot_tuning
    >>> X, _ = ROFLGenerator(size=5, random_state=0).sample(200)
    >>> plot_tuning(motion_tuning(PCA(3).fit(X)), latent=0).get_xlabel()
    'direction (deg)'
    """
    last = tuning.responses.shape[2] - 1
    latent = check_number(latent, "latent", 0, last, integer=True)
    check_option(against, "against", ["direction", "speed"])
    responses = tuning.responses[:, :, latent]
    speeds = [f"{speed:g}" for speed in tuning.speeds]
    ax = get_axes(ax)
    if against == "direction":
        order = np.argsort(tuning.directions)
        plot_family(ax, tuning.directions[order], responses[order], speeds, "deg/s")
        ticker = import_optional("matplotlib.ticker", "plot")
        ax.xaxis.set_major_locator(ticker.MultipleLocator(90))
        ax.set_xlabel("direction (deg)")
    else:
        preferred = np.nan_to_num(tuning.to_frame()["direction"][latent])
        likeness = np.cos(np.radians(tuning.directions - preferred))
        rows = [likeness.argmax(), likeness.argmin()]
        labels = [f"{tuning.directions[row]:g}°" for row in rows]
        plot_family(ax, tuning.speeds, responses[rows].T, labels, "direction")
        ax.set_xscale("log" if tuning.speeds.min() > 0 else "symlog")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_xlabel("speed (deg/s)")
    ax.set_ylabel(ylabel, parse_math=False)
    return ax
