"""Time and memory of ROFLGenerator.sample, beside NumPy filling the same array."""

import argparse
import tempfile
import tracemalloc

import numpy as np

from benchmarks._timing import best_seconds
from rofl_sk import ROFLGenerator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scenes", type=int, default=750_000)
n = parser.parse_args().scenes
generator, rng = ROFLGenerator(random_state=0), np.random.default_rng(0)


def peak_memory(out=None):
    """Return the peak of allocated memory and the size of the result, in MB."""
    tracemalloc.start()
    X, y = generator.sample(n, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, (X.nbytes + y.to_numpy().nbytes) / 1e6


noise = best_seconds(lambda: rng.standard_normal((n, 578), np.float32), 2)
ours = best_seconds(lambda: generator.sample(n), 2)
print(f"sample: {ours:.2f} s ({n / ours:,.0f} scenes/s); normal noise: {noise:.2f} s")
print(f"time ratio: {ours / noise:.2f}")

peak, result = peak_memory()
print(f"peak memory: {peak:,.0f} MB; result: {result:,.0f} MB")
print(f"memory ratio: {peak / result:.3f}")

with tempfile.TemporaryFile() as file:
    peak, _ = peak_memory(np.memmap(file, np.float32, "w+", shape=(n, 578)))
print(f"peak memory when filling a memory-mapped array: {peak:,.0f} MB")
