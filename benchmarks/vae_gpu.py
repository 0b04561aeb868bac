"""Check that a GPU agrees with the CPU, and time every architecture on it.

    python benchmarks/vae_gpu.py [--device cuda] [--quick] [architecture ...]

`--device cpu --quick` rehearses the script.
"""

import argparse
import pickle
import time
from copy import deepcopy

import numpy as np
import torch
from vae_speed import step_seconds

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.benchmark import score_on_causes
from rofl_sk.vae.networks import FAMILIES
from rofl_sk.vae.training._hardware import own_modes


def relative_error(a, b):
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def gradient(vae, X, device):
    network = deepcopy(vae.net_.module_).to(device)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(len(X), len(vae.latent_groups_), generator=generator)
    with own_modes(torch.device(device), training=False), torch.enable_grad():
        terms = network(
            torch.tensor(X).view(-1, 2, 17, 17).to(device), noise.to(device)
        )
        (terms.distortion + terms.kl.sum()).backward()
    gradients = [p.grad.flatten() for p in network.parameters() if p.grad is not None]
    return torch.cat(gradients).cpu().numpy()


def check_agreement(vae, X, device):
    """Compare a model that was trained on the device with its copy on the CPU."""
    on_cpu = pickle.loads(pickle.dumps(vae)).set_params(device="cpu")
    errors = {
        "latents": relative_error(vae.transform(X), on_cpu.transform(X)),
        "gradient": relative_error(gradient(vae, X, device), gradient(vae, X, "cpu")),
    }
    print(f"  relative differences from the CPU: {errors}")
    return max(errors.values()) < 1e-2


def whole_fit(vae, X, quick):
    start = time.perf_counter()
    vae.set_params(max_epochs=2 if quick else None).fit(X)
    seconds, n = time.perf_counter() - start, 500 if quick else 20_000
    scores = score_on_causes(
        {"": vae}, "fixate-1", controls=False, n_samples=n, verbose=0
    )
    return f"{seconds:.0f} s, R² {scores['informativeness'][0]:.3f}"


def first_steps(vae, X, quick):
    recipe = FAMILIES[vae.architecture].recipe
    batch_size, n_steps = (2, 1) if quick else (recipe.batch_size, 20)
    vae.set_params(max_epochs=2 if quick else 3, batch_size=batch_size)
    vae.fit(X[: batch_size * n_steps])
    hours = step_seconds(vae) * recipe.batch_size / batch_size * recipe.steps / 3600
    return f"the full recipe would take {hours:.2f} h"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=list(FAMILIES))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny runs, to rehearse")
    args = parser.parse_args()
    X, _ = ROFLGenerator(random_state=0).sample(256 if args.quick else 200_000)
    agreed = []
    for name in args.architectures:
        slow = FAMILIES[name].slow_on_cpu
        run, n_checked = (first_steps, 4) if slow else (whole_fit, 256)
        for compile in [False] if args.quick else [False, True]:
            vae = CNVAETransformer(
                architecture=name, device=args.device, compile=compile, random_state=0
            )
            print(f"{name}, compile={compile}: {run(vae, X, args.quick)}")
            agreed.append(check_agreement(vae, X[:n_checked], args.device))
    if not all(agreed):
        raise SystemExit("The device and the CPU disagree.")


if __name__ == "__main__":
    main()
