"""Measure VideoFlow's error, speed and memory.

Usage: python -m benchmarks.flow.video DATA_FOLDER

The method is in docs/measurements/video.rst.
"""

import argparse
import resource
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import av
import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks._table import print_table
from rofl_sk.datasets import read_flo
from rofl_sk.flow import DenseFlowWindow, VideoFlow

PIXELS_PER_DEGREE = 16  # the window then fills the height of the driving video


def plain_dis(previous, current):
    """Run OpenCV's medium preset on the whole frames."""
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    greys = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (previous, current))
    return search.calc(*greys, None)


def error(scene, estimator):
    """Return the mean endpoint error over the mean speed, on the largest window."""
    frames = [cv2.imread(str(scene / f"frame1{i}.png"))[:, :, ::-1] for i in (0, 1)]
    density = len(frames[0]) / 32
    true = DenseFlowWindow(pixels_per_degree=density).transform(
        read_flo(scene / "flow10.flo")
    )
    flow = VideoFlow(pixels_per_degree=density, estimator=estimator, verbose=0)
    miss = flow.transform(frames)[1:] - true
    return np.hypot(*miss.reshape(2, -1)).mean() / np.hypot(*true.reshape(2, -1)).mean()


def cpu_seconds(work, repeats):
    """Return the least processor time that `work` takes on one thread."""
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        return min(
            timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats)
        )


def grating(shape, n_frames):
    """Return frames of a full-field grating of 0.5 c/deg that drifts obliquely."""
    y, x = np.indices(shape, np.float32) / PIXELS_PER_DEGREE
    waves = (np.sin(np.pi * (0.8 * x + 0.6 * y - 0.3 * t)) for t in range(n_frames))
    return [np.uint8(128 + 127 * wave) for wave in waves]


def loop(source, target, n_times):
    """Copy a video's first 50 packets several times over."""
    with av.open(source) as given, av.open(target, "w") as made:
        original = given.streams.video[0]
        stream = made.add_stream_from_template(original)
        for i in range(n_times):
            given.seek(0)
            for packet in islice(given.demux(original), 50):
                if packet.size:
                    packet.pts += i * original.duration
                    packet.dts += i * original.duration
                    packet.stream = stream
                    made.mux(packet)


def peak_megabytes(path):
    flow = VideoFlow(pixels_per_degree=PIXELS_PER_DEGREE, verbose=0)
    flow.set_params(use_timestamps=False).transform(path)  # `loop` leaves gaps
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # on Linux


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds frame_pairs/ and video/")
    parser.add_argument("--memory", action="store_true", help="measure only memory")
    args = parser.parse_args()
    path = args.data / "video" / "driving.mp4"
    if args.memory:
        with tempfile.TemporaryDirectory() as folder:
            for n_times in 1, 10:
                loop(path, f"{folder}/loop.mp4", n_times)
                peak = in_new_process(peak_megabytes, f"{folder}/loop.mp4")
                print(f"{50 * n_times} frames: peak {peak:.0f} MB")
        return

    scenes = sorted((args.data / "frame_pairs").iterdir())
    times = VideoFlow().frame_times(path)
    gaze = np.random.default_rng(0).normal(0, 0.1, (20, len(times), 2))
    stripes = grating((540, 960), len(times))
    rows = []
    for name, estimator, video, options in [
        ("VideoFlow's own", None, path, {}),
        ("  with 20 gazes", None, path, {"gaze": gaze}),
        ("  on a grating", None, stripes, {}),
        ("DIS on whole frames", plain_dis, path, {}),
    ]:
        flow = VideoFlow(
            pixels_per_degree=PIXELS_PER_DEGREE,
            frame_rate=25,
            estimator=estimator,
            verbose=0,
        )
        work = partial(flow.transform, video, **options)
        seconds = cpu_seconds(work, 1 if estimator else 2)
        errors = [
            "" if name[0] == " " else f"{error(s, estimator):.3f}" for s in scenes
        ]
        rows.append(
            [name.strip(), *errors, f"{seconds:.1f} s", f"{seconds / times[-1]:.2f}"]
        )
    print_table(["", *(s.name for s in scenes), "time", "over real time"], rows)


if __name__ == "__main__":
    main()
