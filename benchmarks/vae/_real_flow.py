"""Patches of public flow files, and the error of their reconstructions."""

import numpy as np

from rofl_sk.datasets import read_flo, read_kitti_flow
from rofl_sk.flow import VideoFlow

FILES = {
    "Dimetrodon": "flow_files/Dimetrodon.flo",
    "Sintel": "flow_files/sintel_frame_0001.flo",
    "KITTI": "flow_files/kitti_noc_000010_10.png",
    "RubberWhale": "frame_pairs/RubberWhale/flow10.flo",
    "Urban2": "frame_pairs/Urban2/flow10.flo",
}


def read_frames(folder):
    return {
        name: (read_flo if path.endswith(".flo") else read_kitti_flow)(folder / path)
        for name, path in FILES.items()
    }


def video_halves(folder):
    """Return the estimated flow of the driving video's first and second half."""
    video = VideoFlow(pixels_per_degree=16, verbose=0)
    return np.array_split(video.transform(folder / "video" / "driving.mp4")[1:], 2)


def mirror_images(frame):
    """Return the frame and its three reflections."""
    flipped = frame[:, ::-1] * [-1, 1]
    return [frame, flipped, frame[::-1] * [1, -1], flipped[::-1] * [1, -1]]


def round_trip(model):
    return lambda X: model.inverse_transform(model.transform(X))


def relative_error(reconstruct, X, known=...):
    """Return the mean endpoint error over the mean speed, at the `known` pixels."""

    def mean_length(rows):
        return np.linalg.norm(rows.reshape(-1, 2, 17, 17), axis=1)[known].mean()

    return mean_length(reconstruct(X) - X) / mean_length(X)
