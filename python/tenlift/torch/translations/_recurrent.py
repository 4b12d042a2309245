"""One direction of one layer of an LSTM, over `[length, batch, size]`. PyTorch decomposes other recurrent layers."""

from typing import Any

import tenlift as tl

from .._table import Result, aten, translates
from ._support import filled, refuse, reshaped, widened

_LSTM = 2


def _gates(sums: Any, size: int) -> list[Any]:
    """How much to admit, how much to keep, the candidate for the cell, and how much to emit."""
    admit, keep, candidate, emit = (tl.slice(sums, -1, at * size, (at + 1) * size) for at in range(4))
    return [tl.sigmoid(admit), tl.sigmoid(keep), tl.tanh(candidate), tl.sigmoid(emit)]


def _in_order(sequence: Any, reverse: bool) -> Any:
    return tl.flip(sequence, [0]) if reverse else sequence


@translates(aten.mkldnn_rnn_layer.default)
def lstm_layer(results: list[Result], x: Any, *rest: Any) -> Any:
    """The last result is a workspace for the gradient, which needs none here."""
    input_weight, state_weight, input_bias, state_bias, hidden, cell = map(widened, rest[:6])
    reverse, batch_sizes, mode, size, _layers, has_biases = rest[6:12]
    if mode != _LSTM or batch_sizes:
        refuse("it is not an LSTM over sequences of one length")
    shape = (x.shape[1], size)
    driven = tl.linear(widened(x), input_weight, input_bias + state_bias if has_biases else None)

    def step(state: Any, driven: Any) -> Any:
        hidden, cell = state
        admit, keep, candidate, emit = _gates(driven + tl.linear(hidden, state_weight), size)
        cell = keep * cell + admit * candidate
        hidden = emit * tl.tanh(cell)
        return (hidden, cell), hidden

    (hidden, cell), outputs = tl.scan(step, (reshaped(hidden, shape), reshaped(cell, shape)), driven, reverse=reverse)
    return outputs, reshaped(hidden, results[1].shape), reshaped(cell, results[2].shape), 0


@translates(aten.mkldnn_rnn_layer_backward.default)
def lstm_layer_backward(results: list[Result], *arguments: Any) -> Any:
    """Given the outputs, the gates of all steps are found again at once. Only their gradients need a loop."""
    x, input_weight, state_weight, input_bias, state_bias, hidden, cell, outputs = map(widened, arguments[:8])
    reverse, mode, size, _layers, has_biases, _train, _both_ways, batch_sizes = arguments[13:21]
    if mode != _LSTM or batch_sizes:
        refuse("it is not an LSTM over sequences of one length")
    length, shape = x.shape[0], (x.shape[1], size)
    of_outputs, of_hidden, of_cell = (
        filled(Result(x._dtype, like), 0) if given is None else reshaped(widened(given), like)
        for given, like in zip(arguments[10:13], [(length, *shape), shape, shape], strict=True)
    )
    x, outputs, of_outputs = (_in_order(each, reverse) for each in (x, outputs, of_outputs))

    def delayed(first: Any, sequence: Any) -> Any:
        whole = tl.concat([reshaped(first, (1, *shape)), sequence], 0)
        return tl.strided_slice(whole, [0] * 3, sequence.shape, [1] * 3)

    earlier = delayed(hidden, outputs)
    sums = tl.linear(x, input_weight, input_bias + state_bias if has_biases else None) + tl.linear(
        earlier, state_weight
    )
    admit, keep, candidate, emit = gates = _gates(sums, size)
    cells = tl.linear_recurrence(keep, admit * candidate + keep * delayed(cell, tl.zeros_like(keep)), 0)
    known = [*gates, tl.tanh(cells), delayed(cell, cells), of_outputs]

    def step(state: Any, slices: Any) -> Any:
        (of_hidden, of_cell), (admit, keep, candidate, emit, shown, old_cell, of_output) = state, slices
        of_hidden = of_hidden + of_output
        of_cell = of_cell + of_hidden * emit * (1 - shown * shown)
        parts = [
            of_cell * candidate * admit * (1 - admit),
            of_cell * old_cell * keep * (1 - keep),
            of_cell * admit * (1 - candidate * candidate),
            of_hidden * shown * emit * (1 - emit),
        ]
        of_sum = tl.concat(parts, -1)
        return (of_sum @ state_weight, of_cell * keep), of_sum

    (of_hidden, of_cell), of_sums = tl.scan(step, (of_hidden, of_cell), known, reverse=True)
    of_weights = [tl.contract(of_sums, each, [0, 1, 2], [0, 1, 3], [2, 3]) for each in (x, earlier)]
    of_bias = tl.sum(of_sums, [0, 1]) if has_biases else 0
    of_first = reshaped(of_hidden, results[5].shape), reshaped(of_cell, results[6].shape)
    return _in_order(of_sums @ input_weight, reverse), *of_weights, of_bias, of_bias, *of_first
