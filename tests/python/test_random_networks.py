"""Seeded random networks against PyTorch in f64, at sizes large enough to be tiled, packed, spread and re-laid out.

`TENLIFT_TEST_SCALE=20` runs twenty times as many.
"""

import math
import os
import random

import numpy as np
import pytest
import tenlift as tl
import torch
import torch.nn.functional as F

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 48, 50, 64, 70, 96, 130, 260]
MOST_ELEMENTS, MOST_PRODUCTS = 600_000, 30_000_000


class Unfit(Exception):
    """The op that was drawn does not suit its operand."""


def require(condition):
    if not condition:
        raise Unfit


class Network:
    """Values are positions in `expected`; `steps` compute the same values in a trace."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.inputs, self.steps, self.expected = [], [], []
        shape = []
        while not 500 < math.prod(shape) < 300_000:
            shape = self.random.choices(SIZES, k=self.random.randint(1, 4))
            if self.chance(0.1):
                shape[self.random.randrange(len(shape))] = self.random.choice([600, 2100, 9000, 70000])
        self.live = [self.new(shape, constant=0)]
        kinds = [self.matmul] * 3 + [self.convolution, self.unary, self.broadcast, self.reshape] * 2
        kinds += [self.gram, self.residual, self.softmax, self.reduce, self.centre, self.layer_norm]
        kinds += [self.permute, self.concat, self.pad, self.slice]
        for _ in range(self.random.randint(4, 22)):
            x = self.live[-1] if self.chance(0.75) else self.random.choice(self.live)
            if shape := list(self.expected[x].shape):
                try:
                    self.live.append(self.random.choice(kinds)(x, shape, self.random.randrange(len(shape))))
                except Unfit:
                    continue
        self.outputs = sorted({self.live[-1], self.random.choice(self.live), self.random.choice(self.live[-3:])})

    def trace(self, *inputs):
        values = []
        for step in self.steps:
            values.append(step(values, inputs))
        return tuple(values[output] + 0 for output in self.outputs)

    def chance(self, probability):
        return self.random.random() < probability

    def new(self, shape, constant=0.4):
        require(math.prod(shape) <= 4 * MOST_ELEMENTS)
        array, position = self.numbers.standard_normal(shape).astype("f4"), len(self.inputs)
        if self.chance(constant):
            self.steps.append(lambda _values, _inputs: array)
        else:
            transposed = len(shape) > 1 and self.chance(0.2)
            self.inputs.append(np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2) if transposed else array)
            self.steps.append(lambda _values, inputs: inputs[position])
        self.expected.append(torch.from_numpy(array).double())
        return len(self.expected) - 1

    def apply(self, ours, theirs, *operands):
        result = (theirs or ours)(*[self.expected[x] for x in operands])
        require(0 < result.numel() <= MOST_ELEMENTS)
        self.expected.append(result)
        self.steps.append(lambda values, _inputs: ours(*[values[x] for x in operands]))
        return len(self.expected) - 1

    def alike(self, shape):
        return self.random.choice([x for x in self.live if list(self.expected[x].shape) == shape])

    def matmul(self, x, shape, _axis):
        columns = self.random.choice(SIZES)
        require(len(shape) > 1 and math.prod(shape) * columns <= MOST_PRODUCTS)
        weight = self.new([*(shape[:-2] if self.chance(0.4) else []), shape[-1], columns])
        return self.apply(lambda a, b: a @ b * shape[-1] ** -0.5, None, x, weight)

    def gram(self, x, shape, _axis):
        require(len(shape) > 1)
        first = self.chance(0.5)
        terms, side = (shape[-2], shape[-1]) if first else (shape[-1], shape[-2])
        require(math.prod(shape) * side <= MOST_PRODUCTS)
        return self.apply(lambda a, b: (a.mT @ b if first else a @ b.mT) / terms, None, x, self.alike(shape))

    def convolution(self, x, shape, _axis):
        require(len(shape) in (3, 4) and shape[1] <= 130)
        groups = self.random.choice([1, 1, 1, shape[1], math.gcd(2, shape[1])])
        channels = groups * self.random.choice([1, 2] if groups > 2 else [3, 8, 16, 32, 40])
        side, stride = self.random.choice([1, 3, 3, 3, 5]), self.random.choice([1, 1, 2])
        padding, kernel = self.random.choice([0, side // 2]), [shape[1] // groups] + [side] * (len(shape) - 2)
        require(min(shape[2:]) + 2 * padding >= side)
        scale, reference = math.prod(kernel) ** -0.5, F.conv2d if len(shape) == 4 else F.conv1d
        return self.apply(
            lambda a, w: tl.convolution(a, w, stride=[stride], padding=[padding], groups=groups) * scale,
            lambda a, w: reference(a, w, None, stride, padding, 1, groups) * scale,
            x,
            self.new([channels, *kernel], constant=0.7),
        )

    def unary(self, x, _shape, _axis):
        name = self.random.choice(["tanh", "relu", "sigmoid", "abs"])
        return self.apply(getattr(tl, name), getattr(torch, name), x)

    def broadcast(self, x, shape, _axis):
        other = self.new([size if self.chance(0.6) else 1 for size in shape])
        return self.apply(self.random.choice([lambda a, b: a + b, lambda a, b: a * b]), None, x, other)

    def residual(self, x, shape, _axis):
        return self.apply(lambda a, b: a * 0.5 + b, None, x, self.alike(shape))

    def softmax(self, x, _shape, axis):
        axis = self.random.choice([axis, -1])
        return self.apply(lambda a: tl.softmax(a, axis=axis), lambda a: a.softmax(axis), x)

    def reduce(self, x, shape, axis, keep=0.5):
        axes = tuple(sorted({axis, self.random.choice([axis, self.random.randrange(len(shape))])}))
        (ours, theirs), keep = (tl.max, torch.amax) if self.chance(0.4) else (tl.mean, torch.mean), self.chance(keep)
        return self.apply(lambda a: ours(a, axis=axes, keepdims=keep), lambda a: theirs(a, axes, keep), x)

    def centre(self, x, shape, axis):
        return self.apply(lambda a, b: a - b * 0.5, None, x, self.reduce(x, shape, axis, keep=1))

    def layer_norm(self, x, shape, _axis):
        return self.apply(lambda a: tl.layer_norm(a, epsilon=0.1), lambda a: F.layer_norm(a, shape[-1:], eps=0.1), x)

    def reshape(self, x, shape, axis):
        if self.chance(0.5) and axis + 1 < len(shape):
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        else:
            factor = self.random.choice([factor for factor in range(1, 65) if shape[axis] % factor == 0])
            shape[axis : axis + 1] = [shape[axis] // factor, factor]
        require(len(shape) <= 5)
        return self.apply(lambda a: tl.reshape(a, shape), lambda a: a.reshape(shape), x)

    def permute(self, x, shape, _axis):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.apply(lambda a: tl.permute_dims(a, order), lambda a: a.permute(order), x)

    def concat(self, x, shape, axis):
        shape[axis] = self.random.choice(SIZES[:9])
        other = x if self.chance(0.5) else self.new(shape)
        return self.apply(lambda *all: tl.concat(list(all), axis=axis), lambda *all: torch.cat(all, axis), x, other)

    def pad(self, x, shape, _axis):
        require(len(shape) > 1)
        i, j = self.random.randint(0, 2), self.random.randint(0, 2)
        return self.apply(
            lambda a: tl.pad(a, [(0, 0)] * (a.ndim - 2) + [(i, j), (j, 1)]), lambda a: F.pad(a, (j, 1, i, j)), x
        )

    def slice(self, x, shape, axis):
        part = slice(self.random.randrange(shape[axis] // 2 + 1), None, self.random.choice([1, 1, 2, 3]))
        return self.apply(lambda a: a[(slice(None),) * axis + (part,)], None, x)


@pytest.mark.parametrize("batch", range(5 * int(os.environ.get("TENLIFT_TEST_SCALE", 1))))
def test_random_networks_match_pytorch(batch):
    for seed in range(40 * batch, 40 * batch + 40):
        network = Network(seed)
        for got, output in zip(tl.jit(network.trace)(*network.inputs), network.outputs, strict=True):
            want = network.expected[output].numpy()
            assert got.shape == want.shape, f"seed {seed}"
            assert np.abs(got - want).max() <= 2e-4 * max(np.abs(want).max(), 1e-2), f"seed {seed}"
