"""Pictures of flow fields, alone and in grids."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array
from rofl_sk._fields.layout import as_fields
from rofl_sk._optional import import_optional
from rofl_sk._validation import check_number, plain_arguments
from rofl_sk.plotting._axes import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Rest is grey. The x component runs from blue to orange and the y component from
# dark to light, the two contrasts that red-green colour blindness leaves intact.
_REST = np.array([0.55, 0.55, 0.55])
_COLOR_AXES = np.array([[0.37, 0.0, -0.41], [0.25, 0.45, 0.18]])


def _flow_to_rgb(field: np.ndarray, max_speed: float) -> np.ndarray:
    """Colour (2, height, width) as (height, width, 3); unknown pixels are white."""
    unit = field / np.maximum(np.hypot(*field), max_speed)
    rgb = _REST + np.tensordot(unit, _COLOR_AXES, axes=(0, 0))
    return np.nan_to_num(rgb, nan=1.0).clip(0, 1)


def _top_speed(fields: np.ndarray) -> float:
    """Return the 99th percentile of speed in (..., 2, height, width), never 0."""
    speeds = np.linalg.norm(fields, axis=-3)
    moving = speeds[speeds > 0]
    return float(np.percentile(moving, 99)) if moving.size else 1.0


def _as_floats(flow: ArrayLike) -> np.ndarray:
    flow = as_array(flow, "flow", np.float64, missing=True)
    return np.where(np.isfinite(flow), flow, np.nan)


def _as_fields(X: ArrayLike) -> np.ndarray:
    fields = _as_floats(as_fields(X, missing=True))
    if not fields.size:
        raise ValueError("There are no fields to draw.")
    return fields


def _one_field(flow: ArrayLike) -> tuple[np.ndarray, bool]:
    """Return (2, height, width) with y up, and whether `flow` was a dense frame."""
    if isinstance(flow, pd.Series):  # one row of a table
        return _as_fields(flow.to_frame().T)[0], False
    flow = _as_floats(flow)
    if flow.ndim == 3 and flow.shape[2] == 2 and flow.shape != (2, 2, 2):
        return np.moveaxis(flow[::-1] * [1, -1], 2, 0), True
    if flow.ndim not in (1, 3):
        raise ValueError(
            "flow must be one field of shape (2 * size * size,) or (2, rows, columns), "
            f"or one frame of shape (height, width, 2); got {flow.shape}."
        )
    return _as_fields(flow[None])[0], False


def _lay_out(
    ax: "Axes", shape: tuple[int, ...], fov: float | None, dense: bool = False
) -> tuple[float, float, float, float]:
    """Label `ax` for an image whose row 0 is lowest, and return the image's extent."""
    height, width = shape
    if fov is not None:
        check_number(fov, "fov", 0, strict=True)
        spacing = 2 * fov / max(width - 1, 1)
        x, y = spacing * width / 2, spacing * height / 2
        top = fov if height == width else spacing * (height - 1) / 2
        ax.set(xlabel="x (deg)", xticks=[-fov, 0, fov])
        ax.set(ylabel="y (deg)", yticks=[-top, 0, top])
        return -x, x, -y, y
    ax.locator_params(integer=True)
    if dense:
        ax.set(xlabel="column (pixels)", ylabel="row (pixels)")
        return -0.5, width - 0.5, height - 0.5, -0.5
    ax.set(xlabel="x (pixels)", ylabel="y (pixels)")
    return -0.5, width - 0.5, -0.5, height - 0.5


def _add_wheel(ax: "Axes", max_speed: float, unit: str) -> None:
    """Draw the wheel to the right of `ax`, at a fixed size in inches."""
    transforms = import_optional("matplotlib.transforms", "plot")
    edge = transforms.ScaledTranslation(1, 0.5, ax.transAxes)
    inset = ax.inset_axes(
        (0.15, -0.2, 0.65, 0.65), transform=ax.figure.dpi_scale_trans + edge
    )
    plot_flow_wheel(max_speed, unit=unit, ax=inset)


@plain_arguments
def plot_flow_wheel(
    max_speed: float = 1.0, *, unit: str = "rad/s", ax: "Axes | None" = None
) -> "Axes":
    """Draw the key to the colours of :func:`plot_flow`.

    Each point has the colour of the vector from the centre to it. Leftward is blue,
    rightward is orange, upward is light, downward is dark and rest is grey, so the
    code can be read without telling red from green.

    Parameters
    ----------
    max_speed : float, default=1.0
        The speed at the rim.
    unit : str, default="rad/s"
        The unit of speed.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk.plotting import plot_flow_wheel
    >>> print(plot_flow_wheel(2).get_xlabel())
    rim: 2
    rad/s
    """
    check_number(max_speed, "max_speed", 0, strict=True)
    ax = get_axes(ax)
    field = np.array(np.meshgrid(*2 * [np.linspace(-1, 1, 201)]))
    image = np.dstack([_flow_to_rgb(field, 1.0), np.hypot(*field) <= 1])
    ax.imshow(image, origin="lower", extent=(-max_speed, max_speed) * 2)
    for dx, dy in max_speed * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]):
        color = "white" if dx + dy < 0 else "black"
        ax.annotate(
            "",
            (0.95 * dx, 0.95 * dy),
            (0.3 * dx, 0.3 * dy),
            arrowprops={"arrowstyle": "->", "color": color, "shrinkA": 0, "shrinkB": 0},
        )
    ax.set(xticks=[], yticks=[], frame_on=False)
    rim = float(f"{max_speed:.2g}")
    ax.set_xlabel(f"rim: {rim:g}\n{unit}", fontsize="small", parse_math=False)
    return ax


@plain_arguments
def plot_flow(
    flow: ArrayLike,
    *,
    max_speed: float | None = None,
    fov: float | None = None,
    unit: str | None = None,
    wheel: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one flow field as colour, beside its wheel.

    Parameters
    ----------
    flow : array-like
        A field of shape (2 * size * size,) or (2, rows, columns), a row of a table of
        fields, or a frame of shape (height, width, 2) with v down, as the file readers
        give. What is NaN or masked is drawn white.
    max_speed : float, default=None
        The speed at which colour saturates. By default, the 99th percentile.
    fov : float, default=None
        If given, the axes are in degrees, and x runs from -fov to +fov.
    unit : str, default=None
        The unit of speed. By default rad/s for a field and pixels/frame for a frame.
    wheel : bool, default=True
        Whether to draw the wheel.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.plotting import plot_flow
    >>> X, _ = ROFLGenerator(random_state=0).sample(1)
    >>> plot_flow(X[0], fov=45).get_xlabel()
    'x (deg)'
    """
    field, dense = _one_field(flow)
    max_speed = _top_speed(field) if max_speed is None else max_speed
    check_number(max_speed, "max_speed", 0, strict=True)
    ax = get_axes(ax)
    extent = _lay_out(ax, field.shape[1:], fov, dense)
    ax.imshow(_flow_to_rgb(field, max_speed), origin="lower", extent=extent)
    if wheel:
        _add_wheel(ax, max_speed, unit or ("pixels/frame" if dense else "rad/s"))
    return ax


@plain_arguments
def plot_flow_arrows(
    flow: ArrayLike,
    *,
    step: int | None = None,
    fov: float | None = None,
    unit: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one flow field as arrows.

    The x label gives the speed of an arrow that is as long as the step between arrows.

    Parameters
    ----------
    flow : array-like
        A field or a frame, as for :func:`plot_flow`.
    step : int, default=None
        Pixels between arrows. By default, at most 24 arrows fit along a side.
    fov : float, default=None
        If given, the axes are in degrees, and x runs from -fov to +fov.
    unit : str, default=None
        The unit of speed. By default rad/s for a field and pixels/frame for a frame.
    ax : matplotlib Axes, default=None
        Where to draw, which may hold :func:`plot_flow` already. By default, in a new
        figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.plotting import plot_flow_arrows
    >>> X, _ = ROFLGenerator(random_state=0).sample(1)
    >>> plot_flow_arrows(X[0]).collections[0].N
    289
    """
    field, dense = _one_field(flow)
    _, height, width = field.shape
    step = -(-max(height, width) // 24) if step is None else step
    check_number(step, "step", 1, integer=True)
    ax = get_axes(ax)
    left, right, bottom, top = _lay_out(ax, (height, width), fov, dense)
    x = np.linspace(left, right, 2 * width + 1)[1 :: 2 * step]
    y = np.linspace(bottom, top, 2 * height + 1)[1 :: 2 * step]
    speed = float(f"{_top_speed(field) / 1.5:.2g}")
    ax.quiver(
        *np.meshgrid(x, y),
        *field[:, ::step, ::step],
        pivot="middle",
        scale=speed * width / step,
        scale_units="width",
    )
    unit = unit or ("pixels/frame" if dense else "rad/s")
    ax.set_xlabel(
        f"{ax.get_xlabel()}\none grid step: {speed:g} {unit}", parse_math=False
    )
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    return ax


def _plot_grid(
    fields: np.ndarray,
    scales: Any,
    ax: "Axes | None",
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> "Axes":
    """Tile fields (n_rows, n_columns, 2, height, width), each over its scale."""
    n_rows, _, _, height, width = fields.shape
    ax = get_axes(ax)
    fields = fields / np.asarray(scales)[..., None, None, None]
    gap = max(1, min(height, width) // 16)
    pad = [(0, 0)] * 3 + [(0, gap)] * 2
    tiles = np.pad(fields[..., ::-1, :], pad, constant_values=np.nan)
    image = tiles.transpose(2, 0, 3, 1, 4).reshape(2, n_rows * (height + gap), -1)
    ax.imshow(
        _flow_to_rgb(image[:, :-gap, :-gap], 1.0),
        origin="upper",
        interpolation="nearest",
    )
    for axis, labels, side in (ax.xaxis, columns, width), (ax.yaxis, rows, height):
        axis.set_ticks(np.arange(len(labels)) * (side + gap) + (side - 1) / 2, labels)
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    _add_wheel(ax, 1.0, "× top speed")
    return ax


def plot_reconstructions(
    X: ArrayLike, reconstructions: ArrayLike, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw fields above their reconstructions and the difference.

    Each column's colours are relative to the top speed of its input.

    Parameters
    ----------
    X, reconstructions : array-like, (n, 2 * size * size) or (n, 2, rows, columns)
        A few fields, and ``model.inverse_transform(model.transform(X))``.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.plotting import plot_reconstructions
    >>> X, _ = ROFLGenerator(random_state=0).sample(50)
    >>> pca = PCA(8).fit(X)
    >>> ax = plot_reconstructions(X[:6], pca.inverse_transform(pca.transform(X[:6])))
    """
    inputs, outputs = _as_fields(X), _as_fields(reconstructions)
    if inputs.shape != outputs.shape:
        raise ValueError(
            f"X holds fields of shape {inputs.shape}, and reconstructions "
            f"{outputs.shape}. They must match."
        )
    ax = _plot_grid(
        np.stack([inputs, outputs, outputs - inputs]),
        [_top_speed(field) for field in inputs],
        ax,
        rows=["input", "output", "error"],
    )
    ax.set_xlabel("scene")
    return ax


@plain_arguments
def plot_samples(
    X: ArrayLike, *, n_columns: int = 6, ax: "Axes | None" = None
) -> "Axes":
    """Draw a grid of fields, each coloured relative to its own top speed.

    Parameters
    ----------
    X : array-like of shape (n, 2 * size * size) or (n, 2, rows, columns)
        Fields, such as ``vae.sample(18)``.
    n_columns : int, default=6
        Fields in a row.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.plotting import plot_samples
    >>> ax = plot_samples(ROFLGenerator(random_state=0).sample(12)[0])
    """
    fields = _as_fields(X)
    check_number(n_columns, "n_columns", 1, integer=True)
    n_columns = min(n_columns, len(fields))
    blanks = np.full((-len(fields) % n_columns, *fields.shape[1:]), np.nan)
    fields = np.concatenate([fields, blanks])
    scales = np.reshape([_top_speed(field) for field in fields], (-1, n_columns))
    return _plot_grid(fields.reshape(*scales.shape, *fields.shape[1:]), scales, ax)


def plot_traversal(
    traversal: ArrayLike, values: ArrayLike, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw how scenes change as one latent moves, with one scene in each row.

    Each row's colours are relative to the top speed in that row.

    Parameters
    ----------
    traversal : array-like of shape (n_scenes, n_values, 2 * size * size)
        The result of ``vae.traverse(X, latent, values)``. Fields may also have the
        shape (2, rows, columns).
    values : array-like of shape (n_values,)
        The values that the latent took.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.plotting import plot_traversal
    >>> X, _ = ROFLGenerator(random_state=0).sample(6)
    >>> plot_traversal(X.reshape(2, 3, -1), [-2, 0, 2]).get_xlabel()
    'value of the latent'
    """
    traversal, values = _as_floats(traversal), as_array(values, "values").ravel()
    if traversal.ndim < 3 or traversal.shape[1] != len(values):
        raise ValueError(
            f"traversal must have shape (n_scenes, {len(values)}, 2 * size * size) for "
            f"{len(values)} values; got {traversal.shape}."
        )
    fields = np.stack([_as_fields(scene) for scene in traversal])
    ax = _plot_grid(
        fields,
        [[_top_speed(scene)] for scene in fields],
        ax,
        columns=[f"{value:.3g}" for value in values],
    )
    ax.set(xlabel="value of the latent", ylabel="scene")
    return ax


@plain_arguments
def plot_receptive_field(
    receptive_field: ArrayLike, *, fov: float | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw how strongly motion at each pixel changes one latent.

    Parameters
    ----------
    receptive_field : array-like of shape (rows, columns)
        One map from :func:`~rofl_sk.flow.receptive_fields`.
    fov : float, default=None
        If given, the axes are in degrees, and x runs from -fov to +fov.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.plotting import plot_receptive_field
    >>> ax = plot_receptive_field(np.outer(np.hanning(17), np.hanning(17)), fov=45)
    """
    gains = as_array(receptive_field, "receptive_field", np.float64, missing=True)
    if gains.ndim != 2:
        raise ValueError(
            f"receptive_field must be one map, (rows, columns); got {gains.shape}."
        )
    ax = get_axes(ax)
    extent = _lay_out(ax, gains.shape, fov)
    image = ax.imshow(gains, cmap="viridis", vmin=0, origin="lower", extent=extent)
    bar = ax.inset_axes((1.04, 0, 0.05, 1))
    ax.figure.colorbar(image, cax=bar, label="gain (latent per rad/s)")
    return ax
