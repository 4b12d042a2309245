"""The generator, against its published test vectors and the numbers that JAX makes of it."""

import numpy as np
import scipy.special
import tenlift as tl
import torch
from op_reference import agree


def test_threefry_gives_the_known_answers_of_random123():
    keys = np.uint64([0, 2**64 - 1, 0x13198A2E_03707344])
    counters = np.uint64([0, 2**64 - 1, 0x243F6A88_85A308D3])
    answers = np.uint64([0x6B200159_99BA4EFE, 0x1CB996FC_BB002BE7, 0xC4923A9C_483DF7A0])
    agree(answers, "threefry", torch.from_numpy(keys), torch.from_numpy(counters))


def test_keys_split_and_give_the_floats_of_jax():
    agree(np.uint64([0x6D3E048F1022172D, 0x3D7B32DADD083F4]), "threefry", torch.tensor(42), torch.arange(2))
    agree(
        np.float32([[0.48870957, 0.6797972], [0.6162715, 0.5610161]]), "random_uniform", torch.tensor(42), shape=[2, 2]
    )
    agree(
        np.float64([0.4267275666499091, 0.015010069515314584]),
        "random_uniform",
        torch.tensor(42),
        shape=[2],
        dtype=tl.float64,
    )
    agree(
        np.float16([0.076171875, 0.1904296875, 0.9755859375]),
        "random_uniform",
        torch.tensor(42),
        shape=[3],
        dtype=tl.float16,
    )


def test_normal_numbers_are_the_quantiles_of_uniform_ones():
    shares = np.float64(tl.random_uniform(42, [1000])) + 2.0**-25
    agree(np.float32(scipy.special.ndtri(shares)), "random_normal", torch.tensor(42), shape=[1000], ulps=8)


def test_a_batch_of_keys_gives_what_each_gives_alone():
    keys, draw = tl.threefry(np.uint64(7), np.arange(3)), tl.jit(lambda key: tl.random_uniform(key, [1001]))
    np.testing.assert_array_equal(tl.vmap(draw)(keys), [draw(key) for key in keys])
