"""
From a video and spikes to a ranked table
=========================================

A lab has a stimulus movie and an NWB file of spike times. Which model predicts its
neurons best? This example makes both files, and then answers in twelve lines. The
neurons are **simulated**, so the result shows the method and says nothing about the
brain.
"""

import datetime
import tempfile

import numpy as np
from scipy.ndimage import gaussian_filter1d

from rofl_sk import BrainAlignmentScorer, CNVAETransformer
from rofl_sk.baselines import MotionEnergy, MSTdNMF
from rofl_sk.benchmark import evaluate
from rofl_sk.datasets import Recording, simulate_mt_neurons
from rofl_sk.flow import Hyperflow, VideoFlow
from rofl_sk.plotting import (
    plot_flow_arrows,
    plot_kernels,
    plot_prediction,
    plot_ranking,
)

try:
    import av
    import cv2
    import matplotlib.pyplot as plt
    from pynwb import NWBHDF5IO, NWBFile
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

# %%
# The experiment
# --------------
# Skip this if you have your own files. The movie is 16 seconds of dots that drift,
# expand, turn and shear, on a screen of 32 degrees.

folder = tempfile.TemporaryDirectory()
movie, session = f"{folder.name}/dots.mp4", f"{folder.name}/session.nwb"
pixels_per_degree, frame_rate = 4, 30

rng = np.random.default_rng(0)
motion = gaussian_filter1d(rng.normal(size=(480, 6)), 2, axis=0) * [24, 24, 1, 1, 1, 1]
dots = rng.uniform(-16, 16, (300, 2))
with av.open(movie, "w") as file:
    stream = file.add_stream(
        "libx264", frame_rate, {"crf": "15"}, width=128, height=128
    )
    for right, up, grow, turn, shear1, shear2 in motion / frame_rate:
        gradient = [[grow + shear1, shear2 + turn], [shear2 - turn, grow - shear1]]
        dots = (dots + [right, up] + dots @ gradient + 16) % 32 - 16
        dots[rng.integers(300, size=5)] = rng.uniform(-16, 16, (5, 2))
        picture = np.zeros((128, 128), np.uint8)
        for center in np.int32(16 * (63.5 + pixels_per_degree * dots * [1, -1])):
            cv2.circle(picture, center, 16, 255, -1, cv2.LINE_AA, shift=4)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
    file.mux(stream.encode())

# %%
# Twelve neurons see the true motion five times.

true_flow = Hyperflow(scale=1).fit_transform(motion)  # deg/s
cells = simulate_mt_neurons(
    true_flow, n_repeats=5, bin_width=1 / frame_rate, random_state=0
)
nwb = NWBFile("simulated MT", "1", datetime.datetime.now(datetime.UTC))
starts = 20.0 * np.arange(5)
for start in starts:
    nwb.add_trial(start, start + len(true_flow) / frame_rate)
for counts in cells.repeats.reshape(-1, 12).T.astype(int):
    times = np.add.outer(starts, cells.frame_times).ravel().repeat(counts)
    nwb.add_unit(np.sort(times + rng.uniform(0, 1 / frame_rate, len(times))))
with NWBHDF5IO(session, "w") as file:
    file.write(nwb)

# %%
# The analysis
# ------------
# ``X`` is the movie's flow, and each row of ``onsets`` has the times of one showing's
# frames. Motion energy looks at the movie itself, so it enters as ready-made features.
# The other models take flow: a :ref:`baseline <baselines>` for area MSTd, and the
# shipped ones.

window = {"fov": 15, "pixels_per_degree": pixels_per_degree, "verbose": 0}
X = VideoFlow(**window).fit_transform(movie)
with NWBHDF5IO(session) as file:
    starts = file.read().trials["start_time"][:]
onsets = np.add.outer(starts, VideoFlow().frame_times(movie))
recording = Recording.from_spikes(X, session, onsets)

energy = MotionEnergy(spatial_frequencies=[8], **window).fit_transform(movie)
models = {name: CNVAETransformer.from_pretrained(name) for name in ("local", "natural")}
models["motion energy"] = energy[recording.stimulus_id]
models["MSTd NMF"] = MSTdNMF(random_state=0).fit(X)
result = evaluate(models, recording, cv=3)

# %%
# The result
# ----------
# ``normalized_r`` is the held-out correlation over the noise ceiling, and
# ``p_adjusted`` tests each model against the best. The table adds three controls. The
# simulated neurons are built from tuning curves like those under the NMF, which
# favours it.

columns = ["model", "normalized_r", "normalized_r_low", "normalized_r_high"]
print(result.summary[[*columns, "alignment", "p_adjusted"]].round(3).to_string())
plot_ranking(result)

# %%
# A read-out with whole temporal kernels shows the neurons' latencies.

readout = BrainAlignmentScorer(lags=range(7), temporal="kernel")
kernels = evaluate({"NMF": models["MSTd NMF"]}, recording, readout, controls=False)
_, axes = plt.subplots(
    1, 2, figsize=(10, 3.2), width_ratios=[2, 1], layout="constrained"
)
plot_prediction(kernels, "NMF", 0, ax=axes[0])
plot_kernels(kernels, "NMF", ax=axes[1])

# %%
# Always look at the flow, since every model but motion energy depends on it.

_, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
plot_flow_arrows(true_flow[100], fov=15, unit="deg/s", ax=axes[0])
plot_flow_arrows(np.degrees(X[100]), fov=15, unit="deg/s", ax=axes[1])
axes[0].set_title("true")
axes[1].set_title("estimated from the movie")
folder.cleanup()
plt.show()
