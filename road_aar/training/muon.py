"""Muon (Jordan et al., https://kellerjordan.github.io/posts/muon): SGD with each matrix's momentum orthogonalised.

The libraries' versions do not fit: torch's does not accept convolution weights, and both torch's and timm's compute in
bfloat16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ADAM_RMS = 0.2  # updates get about the size of AdamW's, so that one learning rate and decay serve both


def matrices(module: nn.Module) -> list[nn.Parameter]:
    """Return the trainable weights of `module`'s linear and convolution layers, which Muon can optimise.

    Weights with one input channel, such as those of depthwise convolutions, mix no channels and are left out.
    """
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d))
    weights = (layer.weight for layer in layers if layer.weight.shape[1] > 1 and layer.weight.requires_grad)
    return [weight for weight in weights if isinstance(weight, nn.Parameter)]


class Muon(torch.optim.Optimizer):
    """The Muon optimiser, with Nesterov momentum and decoupled weight decay. The caller sets each group's `lr`."""

    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update each weight that has a gradient by its orthogonalised momentum, and apply weight decay.

        Weights of one shape are orthogonalised as a batch, which saves a GPU most of its kernel launches.
        """
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in (each for each in group["params"] if each.grad is not None):
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                gradients, momenta = [each.grad for each in weights], [self.state[each]["momentum"] for each in weights]
                torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
                updates = orthogonalised(torch.stack(gradients).lerp(torch.stack(momenta), _MOMENTUM).flatten(2))
                rate = group["lr"] * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(weights, updates.contiguous().view(-1, *weights[0].shape).unbind(), alpha=rate)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Return `matrices`, (batch, rows, columns), with the same singular vectors but singular values of about 1.

    It takes five Newton-Schulz iterations, so the result is only approximately orthogonal.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
