"""Train on ten times the usual data, from disk and from a stream, in bounded memory.

    python -m benchmarks.vae.scale {disk,stream} [--scenes 2000000]

Memory is the process's own peak, on Linux. Pages of a mapped file do not count, as
the system takes them back when it needs to. The files go in the temporary folder.
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.benchmark import score_on_causes

readings = []


def own_bytes():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def watch():
    while True:
        readings.append(own_bytes())
        time.sleep(0.05)


def measure(name, work, n):
    readings.clear()
    before, start = own_bytes(), time.perf_counter()
    work()
    extra, data = max(readings) - before, n * 578 * 4
    print(
        f"{name}: {time.perf_counter() - start:.0f} s, {extra / 1e6:.0f} MB more at "
        f"the peak, which is {extra / data:.3f} of the {data / 1e9:.1f} GB of data"
    )


def disk(vae, n):
    with tempfile.TemporaryDirectory() as folder:

        def mapped(name, width):
            path = Path(folder, name)
            return np.lib.format.open_memmap(path, "w+", np.float32, (n, width))

        X, _ = ROFLGenerator(random_state=0).sample(n, out=mapped("X.npy", 578))
        measure("fit", lambda: vae.fit(X), n)
        Z = mapped("Z.npy", len(vae.latent_groups_))
        measure("transform", lambda: vae.transform(X, out=Z), n)


def stream(vae, n, chunk=20_000):
    generator = ROFLGenerator(random_state=np.random.RandomState(0))

    def work():
        for _ in range(n // chunk):
            vae.partial_fit(generator.sample(chunk)[0])

    measure("partial_fit", work, n)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["disk", "stream"])
    parser.add_argument("--scenes", type=int, default=2_000_000)
    args = parser.parse_args()
    threading.Thread(target=watch, daemon=True).start()
    vae = CNVAETransformer(random_state=0)
    {"disk": disk, "stream": stream}[args.source](vae, args.scenes)
    scores = score_on_causes({"vae": vae}, "fixate-1", controls=False, verbose=0)
    print(f"R² {scores['informativeness'][0]:.3f}")
