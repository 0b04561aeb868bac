"""
What does each neuron do?
=========================

From a recording to a table of receptive fields, one neuron's figure, and a movie for
the next experiment. The neurons are **simulated**, so the estimates stand beside the
truth. :ref:`characterizing` has the method.
"""

import tempfile

import numpy as np

from rofl_sk import CNVAETransformer
from rofl_sk.benchmark import characterize_neurons, evaluate, profile_neuron
from rofl_sk.datasets import Recording, make_hyperflow, simulate_mt_neurons
from rofl_sk.flow import (
    Hyperflow,
    distinguishing_flow,
    preferred_flow,
    write_dot_movie,
)
from rofl_sk.plotting import plot_flow_arrows, plot_neuron

try:
    import av
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

# %%
# The recording
# -------------
# Six neurons watch 150 seconds of hyperflow on ±15°. The flow must be in rad/s.

X = Hyperflow(scale=np.pi / 180).fit_transform(make_hyperflow(6000, random_state=0))
cells = simulate_mt_neurons(np.degrees(X), 6, random_state=0)
recording = Recording(X, cells.responses, bin_width=0.025)

models = {"local": CNVAETransformer.from_pretrained("local"), "linear": np.asarray}
result = evaluate(models, recording, cv=3, controls=False)

# %%
# The table and the figure
# ------------------------

table = characterize_neurons(result, "local", fov=15)
columns = ["x", "y", "direction", "speed"]
print(table[[*columns, "speed_low", "speed_high", "latency"]].round(3))
print(cells.neurons[[*columns, "lag"]].round(3))

profile = profile_neuron(result, "local", 0, fov=15)
plot_neuron(profile)

# %%
# The next experiment
# -------------------
# One field should drive this neuron most, and the other should tell the two models
# apart.

first, second = (result.encoding_model(name, 0) for name in models)
flow = [preferred_flow(profile.predict, X), distinguishing_flow(first, second, X)]

folder = tempfile.TemporaryDirectory()
movie = f"{folder.name}/next.mkv"
write_dot_movie(
    movie,
    flow,
    fov=15,
    pixels_per_degree=12,
    frame_rate=60,
    duration=0.5,
    random_state=0,
)
with av.open(movie) as file:
    frames = [frame.to_ndarray() for frame in file.decode(video=0)]
folder.cleanup()

_, axes = plt.subplots(1, 3, figsize=(11, 4.6), layout="constrained")
for ax, field, title in zip(axes, flow, ["preferred", "distinguishing"], strict=False):
    plot_flow_arrows(np.degrees(field), fov=15, unit="deg/s", ax=ax).set_title(title)
axes[2].imshow(np.max(frames[:4], axis=0), cmap="gray")
axes[2].set(title="the movie's first four frames", xticks=[], yticks=[])
plt.show()
