"""Views, reductions, scans, sorting and indexing, against PyTorch and NumPy."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import pytest
import tenlift as tl
import torch
import torch.nn.functional as F
from op_reference import DTYPES, FLOATS, agree, close, integers, normal, run


def with_ties(*shape: int) -> torch.Tensor:
    """Few distinct values, with infinities and the odd NaN."""
    table = torch.tensor([-math.inf, -1, -1, 0, 0, 0, 2, 2, 2, math.inf, math.nan], dtype=torch.float32)
    return table[integers(0, len(table), *shape)]


def test_new_tensors() -> None:
    agree(torch.arange(5), "iota", size=5)
    agree(torch.arange(7, -2, -2), "arange", 7, -2, -2)
    agree(torch.arange(0.5, 2, 0.25), "arange", 0.5, 2, 0.25)
    agree(torch.full((2, 3), 0.1, dtype=torch.float64), "full", shape=[2, 3], fill_value=0.1, dtype=np.dtype("f8"))
    agree(torch.full((2,), True), "full", shape=[2], fill_value=True)
    agree(F.one_hot(integers(0, 4, 2, 3), 4), "one_hot", integers(0, 4, 2, 3), num_classes=4)
    for k in (-5, -1, 0, 2):
        agree(np.eye(3, 4, k, dtype=np.float32), "eye", n_rows=3, n_cols=4, k=k)
        agree(with_ties(2, 3, 4).tril(k), "tril", with_ties(2, 3, 4), k=k)
        agree(with_ties(2, 3, 4).triu(k), "triu", with_ties(2, 3, 4), k=k)


def test_reshape_between_every_pair_of_shapes() -> None:
    for shapes in (
        [(24,), (2, 12), (4, 6), (2, 3, 4), (1, 6, 1, 4), (3, 2, 2, 2, 1), (4, 3, 2)],
        [(), (1,), (1, 1)],
        [(0,), (2, 0, 3), (0, 5)],
    ):
        for source, target in itertools.product(shapes, shapes):
            agree(normal(*source).reshape(target), "reshape", normal(*source), shape=list(target))
    agree(normal(4, 6).reshape(3, -1), "reshape", normal(4, 6), shape=[3, -1])


def test_views() -> None:
    x = normal(2, 3, 1, 4)
    for axes in itertools.permutations(range(4)):
        agree(x.permute(axes), "permute_dims", x, axes=list(axes))
    for a, b in itertools.product(range(-1, 3), range(-1, 3)):
        agree(x.moveaxis(a, b), "moveaxis", x, source=a, destination=b)
        for offset in (-4, -1, 0, 2) if a != b else ():
            agree(x.diagonal(offset, a, b), "diagonal", x, offset=offset, axis1=a, axis2=b)
    agree(x.expand(2, 2, 3, 5, 4), "broadcast_to", x, shape=[2, 2, 3, 5, 4])
    agree(x.mT, "matrix_transpose", x)
    agree(np.expand_dims(x.numpy(), (-1, 1)), "expand_dims", x, axis=[-1, 1])
    agree(x.squeeze(), "squeeze", x)
    agree(x.squeeze(-2), "squeeze", x, axis=-2)
    agree(x.flatten(1, 2), "flatten", x, start_axis=1, end_axis=2)
    agree(normal().flatten(), "flatten", normal())
    for repetitions in ([2], [2, 1, 3, 1, 2], [0, 1]):
        agree(x.tile(repetitions), "tile", x, repetitions=repetitions)
    for axis in (None, 1, -1):
        agree(x.repeat_interleave(3, axis), "repeat", x, repeats=3, axis=axis)


@pytest.mark.parametrize("step", [1, 2, 7, -1, -3, 2**63 - 1])
def test_slices_are_pythons(step: int) -> None:
    x, bounds = normal(2, 5), [None, -(2**63), -6, -2, 0, 3, 5, 2**63 - 1]
    for start, stop in itertools.product(bounds, bounds):
        bounded: dict[str, Any] = {"axis": 1, "start": start, "stop": stop, "step": step}
        part, whole = x.numpy()[:, start:stop:step], x.numpy().copy()
        whole[:, start:stop:step] = -part
        agree(part, "slice", x, **bounded)
        agree(whole, "slice_scatter", x, torch.from_numpy(-part), **bounded)


def test_cutting_and_joining() -> None:
    x, pieces = normal(4, 5), [normal(2, size, 3, seed=size) for size in (2, 0, 1, 4, 3)]
    agree(x.numpy()[3::-2, 1:4], "strided_slice", x, starts=[3, 1], shape=[2, 3], steps=[-2, 1])
    updated = x.numpy().copy()
    updated[3::-2, 0::2] = normal(2, 3).numpy()
    agree(updated, "update_slice", x, normal(2, 3), starts=[3, 0], steps=[-2, 2])
    agree(torch.cat(pieces, 1), "concat", pieces, axis=-2)
    agree(torch.cat([integers(0, 9, 2), with_ties(3)]), "concat", [integers(0, 9, 2), with_ties(3)])
    agree(x.split([2, 0, 3], 1), "split", x, sizes=[2, 0, 3], axis=1)
    for axis in (0, 1, -1):
        agree(torch.stack([x, -x, x], axis), "stack", [x, -x, x], axis=axis)
        agree(x.select(axis, -2), "select", x, axis=axis, index=-2)
        agree(x.flip(axis), "flip", x, axis=axis)
    for shift in (-7, 0, 1, 5):
        agree(x.roll(shift), "roll", x, shift=shift)
        agree(x.roll((shift, 2), (1, 0)), "roll", x, shift=[shift, 2], axis=[1, 0])
    agree(normal(0, 3).roll(1, 0), "roll", normal(0, 3), shift=1, axis=0)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode: Any) -> None:
    for size, before, after in itertools.product((1, 2, 4), (0, 1, 3, 9), (0, 2, 7)):
        x = normal(2, 3, size)
        expected = np.pad(x.numpy(), [(0, 0), (1, 2), (before, after)], mode)
        agree(expected, "pad", x, before=[1, before], after=[2, after], mode=mode)
    x = normal(2, 5)
    agree(np.pad(x.numpy(), [(0, 0), (0, 2)], mode)[:, 1:], "pad", x, before=[-1], after=[2], mode=mode)
    agree(F.pad(x, (2, -1), value=0.1), "pad", x, 0.1, before=[2], after=[-1])


AXES = [None, [0], [-1], [2, 0], [0, 1, 2]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions_of_every_dtype(dtype: torch.dtype) -> None:
    # Powers of two, so that sums and products are exact in any order.
    x = torch.tensor([-1, 1, 1, 1, 2, 0, 1, -1])[integers(0, 8, 2, 3, 4)].to(dtype)
    for axis, keepdims in itertools.product(AXES, (False, True)):
        axes, options = axis or [0, 1, 2], {"axis": axis, "keepdims": keepdims}
        total = x.sum(axes, keepdims)
        agree(total, "sum", x, **options)
        product = np.prod(x.to(torch.int64).numpy(), tuple(axes), keepdims=keepdims)
        agree(torch.tensor(product).to(total.dtype), "prod", x, **options)
        agree(x.amax(axes, keepdims), "max", x, **options)
        agree(x.amin(axes, keepdims), "min", x, **options)
        agree(x.bool().any(axes, keepdims), "any", x, **options)
        agree(x.bool().all(axes, keepdims), "all", x, **options)
    for axis in (0, -1):
        agree(x.cumsum(axis), "cumulative_sum", x, axis=axis)
        agree(x.cumprod(axis), "cumulative_prod", x, axis=axis)
        agree(x.cummax(axis), "cumulative_max", x, axis=axis)
        agree(x.argsort(dim=axis, stable=True), "argsort", x, axis=axis)
        agree(x.double().argmax(axis), "argmax", x, axis=axis)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 0, 1)], ids=str)
def test_statistics(shape: tuple[int, ...]) -> None:
    x = normal(*shape)
    for axis, keepdims in itertools.product(AXES, (False, True)):
        axes, options = axis or [0, 1, 2], {"axis": axis, "keepdims": keepdims}
        close(x.sum(axes, keepdims), "sum", x, **options)
        close(x.mean(axes, keepdims), "mean", x, **options)
        close(x.logsumexp(axes, keepdims), "logsumexp", x, **options)
        close(x.var(axes, keepdim=keepdims, correction=1), "var", x, correction=1, **options)
        close(x.std(axes, keepdim=keepdims, correction=0), "std", x, **options)
        close(torch.var_mean(x, axes, keepdim=keepdims, correction=0)[::-1], "moments", x, **options)
    for order in (0, 1, 2, 3, -1.5, math.inf, -math.inf):
        close(torch.linalg.vector_norm(x, order, -1), "vector_norm", x, axis=-1, ord=order)


def test_sum_to() -> None:
    for shape in ([], [3, 1], [2, 1, 4], [2, 3, 4]):
        close(normal(2, 3, 4).sum_to_size(shape), "sum_to", normal(2, 3, 4), shape=shape)


def test_statistics_at_the_extremes() -> None:
    x = with_ties(40, 3)
    agree(x.logsumexp(1), "logsumexp", x, axis=1, ulps=8, floor=1)
    for x in (normal(500, dtype=torch.float32) + 1e6, normal(500, dtype=torch.float32) * 1e30):
        agree(x.double().std(correction=0).float(), "std", x, ulps=1)
    x = torch.full((5000,), 100.0, dtype=torch.float16)
    agree(x[0], "mean", x)
    with pytest.raises(tl.Error, match="max"):
        run("max", normal(2, 0), axis=1)
    agree(torch.full((2,), -math.inf).double(), "max", normal(2, 0), axis=1, allow_empty=True)


@pytest.mark.parametrize("shape", [(), (1,), (9, 7), (2, 33), (0, 3)], ids=str)
def test_order_with_ties_and_nan(shape: tuple[int, ...]) -> None:
    x = with_ties(*shape)
    for axis in (0, -1):
        if x.numel():
            for which, keepdims in itertools.product((axis, None), (False, True)):
                agree(x.argmax(which, keepdims), "argmax", x, axis=which, keepdims=keepdims)
                agree(x.argmin(which, keepdims), "argmin", x, axis=which, keepdims=keepdims)
            agree(x.amax(axis), "max", x, axis=axis)
        agree(x.cummax(axis), "cumulative_max", x, axis=axis)
        agree(x.cummin(axis), "cumulative_min", x, axis=axis)
        agree(x.cummin(axis).indices, "cumulative_argmax", x, axis=axis, least=True)
        for descending in (False, True):
            expected = x.sort(dim=axis, descending=descending, stable=True)
            agree(expected.values, "sort", x, axis=axis, descending=descending)
            agree(expected.indices, "argsort", x, axis=axis, descending=descending)
            for k in range(min(x.shape[axis], 3) + 1) if shape else ():
                top = [each.narrow(axis, 0, k) for each in expected]
                agree(top, "top_k", x, k=k, axis=axis, largest=descending)


@pytest.mark.parametrize("k", [1, 20, 64, 65, 150])
def test_top_k_of_a_long_axis(k: int) -> None:
    for x in (with_ties(2, 150), normal(2, 150), normal(150).sort().values):
        agree([each[..., :k] for each in x.sort(descending=True, stable=True)], "top_k", x, k=k)


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_passes_over_blocks(largest: bool) -> None:
    rare = normal(3, 1500).round()
    rare[0, [700, 1490]], rare[1, 3], rare[2, :1495] = math.nan, math.inf, math.nan
    for x in (rare, with_ties(2, 1500), normal(1500).sort().values, integers(-99, 99, 2, 1500, dtype=torch.int8)):
        expected = [each[..., :7] for each in x.sort(descending=largest, stable=True)]
        agree(expected, "top_k", x, k=7, largest=largest)
    columns = rare.T.half()
    agree([each[:7] for each in columns.sort(dim=0, descending=largest, stable=True)], "top_k", columns, 7, 0, largest)


def test_scans_in_both_directions() -> None:
    x, factors = normal(3, 6), normal(3, 6, seed=1)
    for name, scan, identity in (("cumulative_sum", torch.cumsum, 0), ("cumulative_prod", torch.cumprod, 1)):
        close(scan(F.pad(x, (1, -1), value=identity), 1), name, x, exclusive=True)
        close(scan(x.flip(0), 0).flip(0), name, x, axis=0, reverse=True)
        close(scan(F.pad(x.flip(1), (1, -1), value=identity), 1).flip(1), name, x, exclusive=True, reverse=True)
    products = factors.cumprod(1)
    expected = products * (x / products).cumsum(1)
    close(expected, "linear_recurrence", factors, x)
    close(expected.flip(1), "linear_recurrence", factors.flip(1), x.flip(1), reverse=True)


def gathered(params: np.ndarray, indices: np.ndarray, axis: int, batch_dims: int) -> np.ndarray:
    if batch_dims == 0:
        return np.take(params, indices, axis)
    return np.stack([gathered(each, own, axis - 1, batch_dims - 1) for each, own in zip(params, indices, strict=False)])


@pytest.mark.parametrize(("rank", "index_rank"), list(itertools.product(range(1, 5), range(5))))
def test_gather_and_scatter_on_every_axis(rank: int, index_rank: int) -> None:
    params = normal(*(2, 3, 4, 5)[:rank])
    for axis, batch_dims in itertools.product(range(-rank - 1, rank + 1), range(-index_rank - 1, index_rank + 2)):
        front, batch = axis + rank * (axis < 0), batch_dims + index_rank * (batch_dims < 0)
        if not (0 <= batch <= min(front, index_rank) and front < rank):
            with pytest.raises(tl.Error, match="gather"):
                run("gather", params, integers(0, 2, *(2, 3, 4, 5)[:index_rank]), axis=axis, batch_dims=batch_dims)
            continue
        shape = (*params.shape[:batch], *(3, 1, 2, 2)[: index_rank - batch])
        indices = integers(0, params.shape[front], *shape, dtype=torch.int32)
        expected = gathered(params.numpy(), indices.numpy(), front, batch)
        agree(expected, "gather", params, indices, axis=axis, batch_dims=batch_dims)
        if axis == batch:
            agree(expected, "gather", params, indices, batch_dims=batch_dims)
        if axis >= 0 and batch_dims >= 0:
            places = gathered(np.arange(params.numel()).reshape(params.shape), indices.numpy(), front, batch)
            updates = normal(*expected.shape, seed=1)
            total = params.flatten().index_add(0, torch.tensor(places).flatten(), updates.flatten()).view_as(params)
            close(total, "scatter", params, indices, updates, axis=axis, batch_dims=batch_dims, reduce="add")


def test_an_index_out_of_range_is_an_error() -> None:
    x = normal(3, 4)
    for name, bad in (("gather", -1), ("gather", 3), ("take", -4), ("take_along_axis", 3)):
        with pytest.raises(tl.Error, match=f"{name}.*out of range"):
            run(name, x, torch.tensor([[bad]]), axis=0)
    for coordinates in ([0, 4], [1, -5], [3, 0], [2**62, 0]):
        with pytest.raises(tl.Error, match="gather_nd.*out of range"):
            run("gather_nd", x, torch.tensor(coordinates))
    with pytest.raises(tl.Error, match="scatter.*out of range"):
        run("scatter", x, torch.tensor([3]), normal(1, 4))


def test_other_forms_of_gather() -> None:
    x = normal(3, 4, 5)
    for axis in (None, 0, -1):
        agree(np.take(x.numpy(), integers(-3, 3, 2, 2).numpy(), axis), "take", x, integers(-3, 3, 2, 2), axis=axis)
    for axis, shape in ((0, (6, 4, 5)), (1, (3, 2, 1)), (-1, (1, 4, 7))):
        indices = integers(-3, 3, *shape)
        agree(np.take_along_axis(x.numpy(), indices.numpy(), axis), "take_along_axis", x, indices, axis=axis)
    for count in (1, 2, 3):
        indices = integers(-3, 3, 2, 4, count)
        agree(x[indices.unbind(-1)], "gather_nd", x, indices)
        updates = normal(2, 4, *x.shape[count:])
        close(x.index_put(indices.unbind(-1), updates, True), "scatter_nd", x, indices, updates, reduce="add")
        replaced = x.numpy().copy()
        replaced[tuple(each.numpy() for each in indices.unbind(-1))] = updates.numpy()
        agree(replaced, "scatter_nd", x, indices, updates)
    indices = integers(0, 4, 3, 6, 2)
    agree(x[(torch.arange(3)[:, None], *indices.unbind(-1))], "gather_nd", x, indices, batch_dims=1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32], ids=str)
def test_scatter_reductions(dtype: torch.dtype) -> None:
    x, indices, updates = integers(-9, 9, 4, 5, dtype=dtype), integers(0, 4, 3, 4), integers(-5, 5, 3, 4, dtype=dtype)
    reductions = {"add": "sum", "multiply": "prod", "min": "amin", "max": "amax", "mean": "mean"}
    for axis, (ours, theirs), include_self in itertools.product((0, 1), reductions.items(), (True, False)):
        expected = x.scatter_reduce(axis, indices, updates, theirs, include_self=include_self)
        agree(expected, "scatter_along_axis", x, indices, updates, axis=axis, reduce=ours, include_self=include_self)
    agree(x.scatter(1, indices, 7), "scatter_along_axis", x, indices, 7)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_halves_are_scattered_in_f32(dtype: torch.dtype) -> None:
    sixths = torch.full((600,), 1 / 6, dtype=dtype)
    expected = sixths.double().sum(0, keepdim=True).to(dtype)
    agree(expected, "scatter", torch.zeros(1, dtype=dtype), torch.zeros(600, dtype=torch.int64), sixths, reduce="add")
