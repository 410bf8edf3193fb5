"""PyTorch's eager training steps, with its fused optimisers."""

import torch
import torch.nn.functional as F

from ..benchmarks import training
from ..benchmarks.problem import Problem


def eager_steps(problem: Problem, layout: str = "NCHW") -> training.Step:
    def tensor(array) -> torch.Tensor:
        is_last = layout == "NHWC" and array.ndim == 4
        return torch.tensor(array).contiguous(memory_format=torch.channels_last if is_last else torch.contiguous_format)

    p = {name: tensor(array).requires_grad_() for name, array in training.first_weights(problem).items()}
    running = {name: (torch.zeros_like(x), torch.ones_like(x)) for name, x in p.items() if name.endswith(".scale")}
    data, labels = training.batch(problem)
    x, labels = tensor(data), torch.from_numpy(labels).flatten()

    def dense(name, x):
        return F.linear(x, p[f"{name}.w"], p[f"{name}.bias"])

    def convolved(name, x, stride):
        y = F.conv2d(x, p[f"{name}.w"], None, stride, p[f"{name}.w"].shape[-1] // 2)
        affine = p[f"{name}.scale"], p[f"{name}.shift"]
        return F.batch_norm(y, *running[f"{name}.scale"], *affine, True, training.NORM_MOMENTUM)

    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], p[f"{name}.scale"], p[f"{name}.shift"])

    def attend(qkv):
        return F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind(), is_causal=True).transpose(1, 2)

    if problem.operation == "transformer":
        operations = {"norm": norm, "attend": attend, "gelu": F.gelu}
        optimizer = torch.optim.Adam(p.values(), training.ADAM_RATE, training.BETAS, training.ADAM_EPS, fused=True)
    else:
        operations = {"convolved": convolved, "relu": torch.relu_}
        optimizer = torch.optim.SGD(p.values(), training.SGD_RATE, training.MOMENTUM, fused=True)

    @torch.enable_grad()
    def step() -> float:
        logits = getattr(training, problem.operation)(x, dense=dense, **operations)
        loss = F.cross_entropy(logits.flatten(0, -2), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
