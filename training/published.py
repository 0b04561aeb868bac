"""Check a GPU's step against the CPU, train a cNVAE and its flat twin, and score both.

    python -m training.published [--minutes 20] [--limit 10] [architecture ...]

The same command again goes on from where it stopped. `--device cpu --quick` rehearses
all of it.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from skorch.callbacks import Callback

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk._paths import write_atomically
from rofl_sk.benchmark import score_on_causes
from rofl_sk.vae import VAETransformer
from rofl_sk.vae.networks import FAMILIES
from rofl_sk.vae.training._checkpoint import Checkpoint
from rofl_sk.vae.training._hardware import find_device, has_bfloat16
from training._step_check import LIMITS, check_step

ROOT = Path(__file__).resolve().parents[1]
ONE_CELL = {"encoder_cells": 1, "decoder_cells": 1}
NARROW = {"channels": 16, "groups": [2, 3, 6]} | ONE_CELL
TINY = {"channels": 4, "groups": [1, 1], "pre_cells": 1, "post_cells": 1} | ONE_CELL
PUBLISHED = ("narrow", "paper", "separable")
TWIN_BETA = 1.5  # the paper's best for its flat VAE
COMPILE = {"yes": True, "graph": "graph", "no": False}
MAIN, TWIN = "cNVAE", "flat VAE"

# In seconds. The margin of --limit is for the imports and the last checkpoint.
MARGIN, TO_START_FIT, TO_SCORE, BETWEEN_LINES = 30, 45, 120, 15

say = partial(print, flush=True)


class Paused(BaseException):
    """The command's time is up. A fit would survive a callback's Exception."""


class Deadline:
    def __init__(self, minutes):
        self.seconds = 60 * minutes - MARGIN
        self.end, self.has_begun = time.monotonic() + self.seconds, False

    @property
    def left(self):
        return self.end - time.monotonic()

    def need(self, seconds):
        """Pause unless there is time for a stage. A command's first always begins."""
        if self.has_begun and self.left < seconds:
            raise Paused
        self.has_begun = True


class Watch(Callback):
    """Print the progress, and at the deadline write a checkpoint and pause."""

    def __init__(self, deadline):
        self.deadline = deadline

    def on_train_begin(self, net, **kwargs):
        say(f"  from step {net.clock_.step:,}")
        self.shown_ = -math.inf

    def on_batch_end(self, net, loss, terms, **kwargs):
        clock = net.clock_
        if time.monotonic() - self.shown_ >= BETWEEN_LINES:
            self.shown_ = time.monotonic()
            say(
                f"  {min(clock.progress, 1):4.0%}  step {clock.step:,}, "
                f"{clock.seconds:.0f} s, loss {loss:.2f}, endpoint error "
                f"{terms.endpoint_error:.4f}, KL {terms.kl.sum():.1f}"
            )
        if self.deadline.left <= 0:
            for _, callback in net.callbacks_:
                if isinstance(callback, Checkpoint):
                    callback.on_epoch_end(net)
            raise Paused


def latent_error(vae, X):
    """The relative difference between the latents on the model's device and the CPU."""
    device, found = vae.device, vae.transform(X)
    expected = vae.set_params(device="cpu").transform(X)
    vae.set_params(device=device)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


class Run:
    """The stages for one architecture. The report records those that are done."""

    def __init__(self, name, args, machine, deadline, scenes):
        self.name, self.args, self.machine = name, args, machine
        self.deadline, self.scenes = deadline, scenes
        self.path = args.out / f"{name}.json"
        self.sample, _ = ROFLGenerator(random_state=0).sample(
            32 if args.quick else 2000
        )
        names = ("minutes", "twin_minutes", "precision", "seed", "quick")
        settings = {key: getattr(args, key) for key in names}
        self.report = {"settings": settings, "checks": {}, "models": {}, "r2": {}}
        self.read()
        if self.report["settings"] != settings:
            raise SystemExit(
                f"{self.path} is of a run with {self.report['settings']}. Repeat "
                "those settings to go on with it, or give another --out."
            )

    def read(self):
        if self.path.exists():
            self.report = json.loads(self.path.read_text("utf-8"))

    def record(self, section, key, value):
        self.report[section][key] = value
        write_atomically(self.path, json.dumps(self.report, indent=1).encode())

    def file(self, role):
        suffix = "-flat" if role == TWIN else ""
        return self.args.out / f"{self.name}{suffix}.safetensors"

    def estimator(self, role):
        args, published = self.args, self.name in PUBLISHED
        minutes = args.twin_minutes if role == TWIN else args.minutes
        vae = (VAETransformer if role == TWIN else CNVAETransformer)(
            beta=TWIN_BETA if role == TWIN and published else None,
            architecture=self.name,
            max_time=60 * minutes,
            device=args.device,
            precision=args.precision,
            compile=COMPILE[args.compile or "yes"],
            checkpoint_dir=args.out / "checkpoints",
            random_state=args.seed,
        )
        if self.name == "narrow":
            params = TINY if args.quick else NARROW
            vae.set_params(architecture="paper", architecture_params=params)
        if args.quick:
            vae.set_params(max_epochs=2, batch_size=8)
        unasked = args.quick and self.name != "narrow" and not args.compile
        if vae.compile and (
            role == TWIN or unasked
        ):  # it would cost more than it saves
            vae.set_params(compile="graph")
        return vae

    def check_apart(self, key):
        """Check in a process that can be stopped. It leaves the compiler's cache."""
        self.deadline.need(self.deadline.seconds / 2)
        seconds = max(0.8 * self.deadline.left, 1)
        say(f"Compiling, for {seconds:.0f} s at most")
        flags = [
            f"--{name.replace('_', '-')}={value}"
            for name, value in vars(self.args).items()
            if name not in ("architectures", "limit", "quick", "check_only") and value
        ]
        flags += ["--check-only", *["--quick"] * self.args.quick]
        try:
            command = [sys.executable, "-m", "training.published", self.name, *flags]
            status = subprocess.run(command, cwd=ROOT, timeout=seconds).returncode
            problem = f"ended with status {status}"
        except subprocess.TimeoutExpired:
            problem = f"took over {seconds:.0f} s"
        self.read()
        if key not in self.report["checks"]:
            self.record("checks", key, {"abandoned": problem})

    def check(self, role, vae):
        """Check the step, and take from `vae` whatever could not be made to run."""
        key = f"{role}, compile={vae.compile}, {self.machine}"
        earlier, hurried = self.report["checks"].get(key), self.args.limit < math.inf
        if not earlier or ("abandoned" in earlier and not hurried):
            if vae.compile is True and hurried:
                self.check_apart(key)
            else:
                self.deadline.need(TO_START_FIT)
                say(f"Checking the step: {key}")
                start, result = time.monotonic(), check_step(vae, self.sample)
                result["seconds"] = round(time.monotonic() - start)
                self.record("checks", key, result)
        result = self.report["checks"][key]
        if "abandoned" in result:
            say(f"Compiling {result['abandoned']}, so the step will not be compiled.")
            return self.check(role, vae.set_params(compile="graph"))
        say(f"  {result}")
        if not result["passed"]:
            raise SystemExit(
                f"The device and the CPU disagree: the limits are {LIMITS}. Try "
                "--compile graph, then --compile no, then --precision float32."
            )
        if not result["compiled"]:
            vae.set_params(compile="graph" if result["captured"] else False)
        return result

    def train(self, role):
        vae = self.estimator(role)
        if role == TWIN:
            vae.set_params(max_epochs=self.report["models"][MAIN]["epochs"])
        check = self.check(role, vae)
        self.deadline.need(TO_START_FIT + check["compiled"] * check["seconds"])
        say(f"Training the {role}")
        X, _ = self.scenes.result()
        vae.set_params(callbacks=[Watch(self.deadline)]).fit(X).save(self.file(role))
        last = vae.history_.iloc[-1]
        summary = {
            "file": self.file(role).name,
            "megabytes": round(self.file(role).stat().st_size / 1e6, 1),
            "latents": len(vae.latent_groups_),
            "steps": int(vae.history_["steps"].sum()),
            **{name: float(last[name]) for name in ("seconds", "beta", "kl")},
            "epochs": int(last["epoch"]),
            "active_latents": int(last["active_latents"]),
            "endpoint_error": float(last["endpoint_error"]),
            "latent_error": latent_error(vae, self.sample),
        }
        say(f"  {summary}")
        self.record("models", role, summary)

    def score(self, role):
        self.deadline.need(TO_SCORE)
        say(f"Scoring the {role}")
        kind = VAETransformer if role == TWIN else CNVAETransformer
        models = {role: kind.load(self.file(role)).set_params(device=self.args.device)}
        if role == MAIN:
            untrained = self.estimator(role).set_params(max_epochs=0)
            models = {"untrained": untrained.fit(self.sample)} | models
        table = score_on_causes(
            models,
            "fixate-1",
            controls=False,
            by_factor=True,
            n_samples=200 if self.args.quick else 20_000,
            verbose=0,
        )
        for name, rows in table.groupby("model", sort=False):
            r2 = rows.set_index("factor")["r2"]
            self.record("r2", name, r2.to_dict() | {"mean": r2.mean()})
            say(f"  {name}: mean R² {r2.mean():.3f}")

    def finish(self):
        say(f"{self.name}, on {self.machine}")
        if self.args.check_only:
            self.check(MAIN, self.estimator(MAIN))
            return
        for role in (MAIN, TWIN):
            if role not in self.report["models"]:
                self.train(role)
            if role not in self.report["r2"]:
                self.score(role)
        say(f"R² of the causes of fixate-1\n{pd.DataFrame(self.report['r2']).round(3)}")
        say(f"The report is {self.path}.")
        if not all(m["latent_error"] < 1e-2 for m in self.report["models"].values()):
            raise SystemExit("The device and the CPU disagree on the latents.")


def positive(text):
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse(argv):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, known = parser.add_argument, ["narrow", *FAMILIES]
    add("architectures", nargs="*", default=known[:1], help=f"of {known}; the first")
    add("--device", default="cuda")
    add("--quick", action="store_true", help="tiny runs, to rehearse")
    add("--minutes", type=positive, default=20.0, help="of the cNVAE's training; 20")
    add("--twin-minutes", type=positive, help="a limit on the twin's; --minutes")
    add("--limit", type=positive, default=math.inf, help="minutes for this command")
    add("--out", type=Path, help="a folder; output/gpu, or none kept if --quick")
    add("--compile", choices=COMPILE, help="'graph' captures the step uncompiled")
    add("--precision", choices=["bfloat16", "float32"], help="bfloat16, if it is there")
    add("--seed", type=int, default=0, help="of the weights, batches and noise")
    add("--check-only", action="store_true", help="stop after the cNVAE's check")
    args = parser.parse_args(argv)
    if unknown := set(args.architectures) - set(known):
        parser.error(f"{sorted(unknown)} are not among {known}")
    try:
        device = find_device(args.device)
    except ValueError as error:
        parser.error(f"{error} To rehearse, give --device cpu --quick.")
    args.twin_minutes = args.twin_minutes or args.minutes
    if not args.precision:
        mixed = has_bfloat16(device) or (args.quick and device.type == "cpu")
        args.precision = "bfloat16" if mixed else "float32"
    return args, device


def main(argv=None):
    args, device = parse(argv)
    deadline = Deadline(args.limit)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    machine = f"{card}, torch {torch.__version__}"
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as thread:
        args.out = Path(args.out or (scratch if args.quick else "output/gpu")).resolve()
        args.out.mkdir(parents=True, exist_ok=True)
        # The paper's number of scenes, drawn while the step is compiled and checked.
        n_scenes = 32 if args.quick or args.check_only else 600_000
        scenes = thread.submit(ROFLGenerator(random_state=0).sample, n_scenes)
        try:
            for name in args.architectures:
                Run(name, args, machine, deadline, scenes).finish()
        except Paused:
            say(f"Paused. The same command goes on, from the files in {args.out}.")


if __name__ == "__main__":
    main()
