"""Compare the step that a fit would take with the plain float32 step on the CPU."""

import time
from copy import deepcopy

import torch
from sklearn.base import clone

from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._hardware import CPU, own_modes
from rofl_sk.vae.training._plan import make_plan
from rofl_sk.vae.training._step import Step

N_STEPS = 3
N_TIMED = 20
# Of relative errors. They allow for bfloat16, which has under three digits.
LIMITS = {"loss": 0.02, "gradient": 0.2, "worst_tensor": 0.7}


def _take(step, net, plan, inputs):
    """Return the loss and each weight's gradient, on the CPU."""
    net.module_.zero_grad()
    with own_modes(plan.device, training=True):
        loss, _ = step(*(tensor.to(plan.device) for tensor in inputs))
    gradients = [
        torch.zeros_like(weight) if weight.grad is None else weight.grad
        for weight in net.module_.parameters()
    ]
    return loss.cpu(), [gradient.cpu() for gradient in gradients]


def _errors(found, expected):
    """Return the relative errors that `LIMITS` names.

    A tensor whose gradient is under a tenth of the median one is mostly rounding, so
    its error is measured against that tenth.
    """
    pairs = zip(found[1], expected[1], strict=True)
    errors = torch.stack([(a - b).norm() for a, b in pairs])
    sizes = torch.stack([gradient.norm() for gradient in expected[1]])
    worst = (errors / sizes.clamp(min=sizes[sizes > 0].median() / 10)).max()
    loss = abs(found[0] / expected[0] - 1)
    return torch.stack([loss, errors.norm() / sizes.norm(), worst])


def _milliseconds(step, net, plan, inputs):
    inputs, start = [tensor.to(plan.device) for tensor in inputs], time.perf_counter()
    n = 1 if plan.device == CPU else N_TIMED
    with own_modes(plan.device, training=True):
        for _ in range(n):
            net.module_.zero_grad()
            loss, _ = step(*inputs)
    loss.item()  # waits for the device
    return 1000 * (time.perf_counter() - start) / n


def check_step(vae, X):
    """Return how far the step of `vae.fit` is from the CPU's, and how it was run.

    The batch, the noise, β and the weights change between steps, since a faulty
    graph may be right once and then keep to what it recorded.
    """
    untrained = {"max_epochs": 0, "device": "cpu", "checkpoint_dir": None}
    reference = clone(vae).set_params(**untrained).fit(X).net_
    net = deepcopy(reference)
    plan = make_plan(vae.get_params(), net.blueprint_.family.recipe, len(X), False)
    plain = plan._replace(device=CPU, compile=False, capture=False)
    net.module_.to(plan.device).train().use_bfloat16(plan.bfloat16)
    step = Step(net.module_, net.criterion_.to(plan.device), plan)
    plain_step = Step(reference.module_.train(), reference.criterion_, plain)

    fields, generator = Fields(X), torch.Generator().manual_seed(0)
    shape, errors = (plan.batch_size, sum(net.module_.group_sizes)), []
    for i in range(N_STEPS):
        rows = torch.randperm(len(X), generator=generator)[: plan.batch_size]
        inputs = fields.batch(rows), torch.randn(shape, generator=generator)
        reference.criterion_.beta.fill_(plan.beta / (i + 1))
        reference.criterion_.balancing.fill_(i % 2)
        net.criterion_.load_state_dict(reference.criterion_.state_dict())
        net.module_.load_state_dict(reference.module_.state_dict())
        found = _take(step, net, plan, inputs)
        errors.append(_errors(found, _take(plain_step, reference, plain, inputs)))
        reference.optimizer_.param_groups[0]["lr"] = plan.lr / 10
        reference.optimizer_.step()

    worst = dict(zip(LIMITS, torch.stack(errors).amax(dim=0).tolist(), strict=True))
    return {
        "step_ms": round(_milliseconds(step, net, plan, inputs), 1),
        "compiled": step.is_compiled,
        "captured": step.is_captured,
        "bfloat16": plan.bfloat16,
        "errors": worst,
        "passed": all(worst[name] <= limit for name, limit in LIMITS.items()),
    }
