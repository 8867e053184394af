"""A small transformer that learns this file's bytes. PyTorch holds its parameters, and forgec computes."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import forgec as fc
from forgec import stdlib

DECAY, BETAS, EPSILON = 0.01, (0.9, 0.95), 1e-8


# --8<-- [start:optimiser]
@fc.kernel
def adamw(weight, gradient, mean, square, rate, mean_scale, square_scale):
    i = fc.global_idx()
    if i < len(weight):
        w, g = np.float32(weight[i]), np.float32(gradient[i])
        mean[i] = m = BETAS[0] * np.float32(mean[i]) + (1 - BETAS[0]) * g
        square[i] = s = BETAS[1] * np.float32(square[i]) + (1 - BETAS[1]) * g * g
        weight[i] = w - rate * (DECAY * w + m * mean_scale / (np.sqrt(s * square_scale) + EPSILON))


class AdamW:
    def __init__(self, parameters, rate):
        self.rate, self.steps = np.float32(rate), 0
        self.state = [(p, p.detach().view(-1), *p.new_zeros(2, p.numel())) for p in parameters]

    def zero_grad(self):
        for p, *_ in self.state:
            p.grad = None

    def step(self):
        self.steps += 1
        scales = [np.float32(1 / (1 - beta**self.steps)) for beta in BETAS]
        for p, weight, mean, square in self.state:
            adamw.forall(p.numel())(weight, p.grad.view(-1), mean, square, self.rate, *scales)


# --8<-- [end:optimiser]


# --8<-- [start:operations]
@stdlib.fuse
def swiglu(gate, x):
    g = gate.astype(np.float32)
    return (g / (1 + np.exp(-g)) * x).astype(x.dtype)


@stdlib.fuse
def mean_loss(logits, targets):
    return stdlib.cross_entropy(logits.astype(np.float32), targets).mean()


FORGEC = SimpleNamespace(
    matmul=stdlib.matmul,
    attention=lambda q, k, v: stdlib.attention(q, k, v, causal=True),
    norm=stdlib.rms_norm,
    activation=swiglu,
    loss=mean_loss,
    optimiser=AdamW,
)
# --8<-- [end:operations]

# The same operations, to compare with.
TORCH = SimpleNamespace(
    matmul=torch.matmul,
    attention=lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    norm=lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    activation=lambda gate, x: functional.silu(gate) * x,
    loss=lambda logits, targets: functional.cross_entropy(logits.float(), targets),
    optimiser=lambda weights, rate: torch.optim.AdamW(weights, rate, BETAS, EPSILON, DECAY, fused=True),
)


def matrix(rows, columns):
    return nn.Parameter(0.02 * torch.randn(rows, columns))


# --8<-- [start:model]
class Layer(nn.Module):
    def __init__(self, ops, width, heads, length):
        super().__init__()
        self.ops, self.split = ops, (-1, length, 3, heads, width // heads)
        self.before_attention, self.before_mixing = (nn.Parameter(torch.ones(width)) for _ in range(2))
        self.qkv, self.merge = matrix(width, 3 * width), matrix(width, width)
        self.gate, self.up = matrix(width, 3 * width), matrix(width, 3 * width)
        self.down = matrix(3 * width, width)

    def forward(self, x):  # x has a row for each token
        ops = self.ops
        qkv = ops.matmul(ops.norm(x, self.before_attention), self.qkv)
        attended = ops.attention(*(each.transpose(1, 2) for each in qkv.view(self.split).unbind(2)))
        x = x + ops.matmul(attended.transpose(1, 2).reshape(x.shape), self.merge)
        y = ops.norm(x, self.before_mixing)
        return x + ops.matmul(ops.activation(ops.matmul(y, self.gate), ops.matmul(y, self.up)), self.down)


# --8<-- [end:model]


class Model(nn.Module):
    def __init__(self, ops, vocabulary=256, width=64, heads=2, layers=2, length=32):
        super().__init__()
        torch.manual_seed(0)
        self.ops, self.words, self.places = ops, matrix(vocabulary, width), matrix(length, width)
        self.layers = nn.Sequential(*(Layer(ops, width, heads, length) for _ in range(layers)))
        self.before_output = nn.Parameter(torch.ones(width))

    def forward(self, tokens):
        """The loss in predicting each of a row's tokens from those before it."""
        x = self.layers((functional.embedding(tokens[:, :-1], self.words) + self.places).flatten(0, 1))
        logits = self.ops.matmul(self.ops.norm(x, self.before_output), self.words.T)
        return self.ops.loss(logits, tokens[:, 1:].flatten())


def step(model, optimiser, tokens):
    optimiser.zero_grad()
    loss = model(tokens)
    loss.backward()
    optimiser.step()
    return loss.detach()


def train(ops, dtype=torch.float32, steps=30, batch=8):
    """The loss at each step."""
    device = "cuda" if fc.default_device().name.startswith("cuda") else "cpu"
    model = Model(ops).to(device, dtype)
    optimiser = ops.optimiser(model.parameters(), rate=3e-3)
    passages = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, len(model.places) + 1, 1)
    batches = passages[torch.randint(len(passages), (steps, batch))].to(device)
    return [step(model, optimiser, tokens).item() for tokens in batches]


if __name__ == "__main__":
    ours, theirs = train(FORGEC), train(TORCH)
    for number in range(0, len(ours), 5):
        print(f"step {number:2}: forgec {ours[number]:.4f}, torch {theirs[number]:.4f}")
    assert np.allclose(ours, theirs, rtol=1e-3) and ours[-1] < 0.7 * ours[0]
