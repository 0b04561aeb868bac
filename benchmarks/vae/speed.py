"""The networks' speed on the CPU, beside the matrix-multiply rate of the same run.

python -m benchmarks.vae.speed {fast,paper,compile,count}
"""

import argparse

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks._timing import best_seconds
from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.vae.networks import make_blueprint
from rofl_sk.vae.training._hardware import has_bfloat16
from training.published import NARROW


def count_flops(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def step_seconds(vae):
    """The time of a step in the best epoch. The first, which sets up, is left out."""
    return (vae.history_["seconds"].diff() / vae.history_["steps"]).min()


def fast():
    torch.set_num_threads(1)  # as the fast network trains
    X, _ = ROFLGenerator(random_state=0).sample(40 * 512)
    a = torch.randn(2048, 2048)
    peak = 2 * 2048**3 / best_seconds(lambda: a @ a)
    vae = CNVAETransformer(max_epochs=4, device="cpu", random_state=0).fit(X)
    # After the first epoch, a step does not run the front end.
    flow = torch.tensor(X).view(-1, 2, 17, 17)
    front = 40 * count_flops(lambda: vae.net_.module_.encode(flow[:512]))
    runs = {
        "fit": (
            40 * step_seconds(vae),
            count_flops(lambda: vae.partial_fit(X)) - front,
        ),
        "transform": (
            best_seconds(lambda: vae.transform(X)),
            count_flops(lambda: vae.transform(X)),
        ),
    }
    print(f"float32 matrix multiply on one thread: {peak / 1e9:.0f} GFLOP/s")
    for name, (seconds, flops) in runs.items():
        print(
            f"{name}: {len(X) / seconds:,.0f} scenes/s, {flops / len(X) / 1e6:.2f} "
            f"MFLOP a scene, {flops / seconds / peak:.2f} of that rate"
        )


def compiled():
    X, _ = ROFLGenerator(random_state=0).sample(40 * 512)
    eager, fused = (
        CNVAETransformer(max_epochs=4, device="cpu", compile=flag).fit(X)
        for flag in (False, True)
    )
    print(
        f"torch.compile: {step_seconds(eager) / step_seconds(fused):.2f} times as "
        f"fast, after a first epoch of {fused.history_['seconds'][0]:.0f} s"
    )


def paper(batch_size=100):
    X, _ = ROFLGenerator(random_state=0).sample(batch_size)
    vae = CNVAETransformer(architecture="paper", max_epochs=0).fit(X)
    network, flow = vae.net_.module_, torch.tensor(X).view(-1, 2, 17, 17)

    def step():
        terms = network(flow, torch.randn(batch_size, 420))
        (terms.distortion + terms.kl.sum()).backward()

    paths = {"float32": False}
    if has_bfloat16(torch.device("cpu")):
        paths["bfloat16"] = True
    for name, low_precision in paths.items():
        network.use_bfloat16(low_precision)
        rate = batch_size / best_seconds(step, 2)
        print(
            f"{name}: {rate:.0f} scenes/s forwards and backwards on "
            f"{torch.get_num_threads()} threads, so the published recipe would take "
            f"{160 * 600_000 / rate / 86_400:.0f} days"
        )


class KernelCounter(TorchDispatchMode):
    """Counts the operations that are more than a view, each a kernel on a GPU."""

    n = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.n += not operation.is_view
        return operation(*args, **(kwargs or {}))


def count(batch_size=600):
    for name, params in {"paper": {}, "narrow": NARROW}.items():
        for latents in ("hierarchical", "flat"):
            with torch.device("meta"):
                network = make_blueprint(latents, "paper", 17, params).construct()
                flow = torch.zeros(batch_size, 2, 17, 17)
                noise = torch.zeros(batch_size, sum(network.group_sizes))
            with FlopCounterMode(display=False) as flops, KernelCounter() as kernels:
                terms = network(flow, noise)
                (terms.distortion + terms.kl.sum() + terms.penalty).backward()
            print(
                f"{name}, {latents}: {noise.shape[1]} latents, "
                f"{sum(p.nbytes for p in network.parameters()) / 1e6:.1f} MB, "
                f"{kernels.n:,} kernels, {flops.get_total_flops() / 1e9:,.0f} GFLOP"
            )


if __name__ == "__main__":
    parts = {"paper": paper, "compile": compiled, "fast": fast, "count": count}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
