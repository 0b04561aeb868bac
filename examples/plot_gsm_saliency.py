"""
Where do people look?
=====================

:func:`~rofl_sk.gsm.saliency_map` shows a picture to model V1 neurons at several
resolutions. It needs no fit. A place is salient if it drives the neurons, and if what
is around it does not suppress them. :ref:`gsm_saliency_results` scores it against
people's fixations.
"""

# %%
# Photographs
# -----------
# They may be grey or in colour, and of any size.
import numpy as np

from rofl_sk.gsm import bar_display, saliency_map
from rofl_sk.plotting import plot_saliency

try:
    import matplotlib.pyplot as plt
    from skimage import data
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None


def show(pictures):
    _, axes = plt.subplots(2, len(pictures), figsize=(10, 5.5), layout="constrained")
    for (top, bottom), (title, image) in zip(axes.T, pictures.items(), strict=True):
        top.imshow(image, cmap="gray")
        top.set_title(title)
        top.set_axis_off()
        plot_saliency(saliency_map(image), ax=bottom)


show({"Astronaut": data.astronaut(), "Camera": data.camera(), "Cat": data.chelsea()})

# %%
# Displays of bars
# ----------------
# Every bar has the same contrast. Bars that are alike suppress each other, so those
# that differ from their neighbours stand out.
rows, columns = np.indices((11, 11))
targets = {
    "Odd bar": (rows == 3) & (columns == 7),
    "Texture border": columns > 5,
    "Collinear row": rows == 5,
}
show(
    {
        title: bar_display(90 * target, spacing=12, length=10, width=2)
        for title, target in targets.items()
    }
)
plt.show()
