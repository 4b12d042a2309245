# Made from the ops' definitions by tests/python/test_stubs.py.
# fmt: off
from builtins import bool as _Bool
from collections.abc import Sequence
from typing import Any

from ._size import Size

def celu(x: Any, alpha: float = 1.0) -> Any:
    """`x` where positive, and `alpha * (e^(x / alpha) - 1)` elsewhere."""
def elu(x: Any, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Any:
    """`scale * x` where positive, and `scale * alpha * (e^(input_scale * x) - 1)` elsewhere."""
def gelu(x: Any, approximate: str = 'none') -> Any:
    """`x` times the normal distribution function of `x`, or its approximation by `tanh`."""
def glu(x: Any, axis: int = -1) -> Any:
    """The first half of `axis` times the sigmoid of the second."""
def hardshrink(x: Any, threshold: float = 0.5) -> Any:
    """0 where `abs(x)` is at most `threshold`, and `x` elsewhere."""
def hardsigmoid(x: Any, alpha: float = 0.16666666666666666, beta: float = 0.5) -> Any:
    """`clip(alpha * x + beta, 0, 1)`."""
def hardswish(x: Any) -> Any:
    """`x * clip(x + 3, 0, 6) / 6`."""
def hardtanh(x: Any, min: float = -1.0, max: float = 1.0) -> Any:
    """`x` limited to `min..=max`, with no gradient at the bounds."""
def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """`x` where positive, and `negative_slope * x` elsewhere."""
def log_sigmoid(x: Any) -> Any:
    """`log(sigmoid(x))`, without overflow."""
def mish(x: Any) -> Any:
    """`x * tanh(softplus(x))`."""
def prelu(x: Any, weight: Any) -> Any:
    """`x` where positive, and `weight * x` elsewhere. The operands broadcast."""
def relu(x: Any) -> Any:
    """`max(x, 0)`."""
def selu(x: Any) -> Any:
    """`elu` with the self-normalising constants."""
def silu(x: Any) -> Any:
    """`x * sigmoid(x)`."""
def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """`log(1 + e^(beta * x)) / beta`, and `x` where `beta * x` is above `threshold`."""
def softshrink(x: Any, threshold: float = 0.5) -> Any:
    """`x` moved toward 0 by `threshold`, stopping there."""
def softsign(x: Any) -> Any:
    """`x / (1 + abs(x))`."""
def abs(x: Any) -> Any:
    """The absolute value."""
def add(x1: Any, x2: Any) -> Any:
    """The sum. On `bool`, logical or."""
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` limited to `min..=max`. NaN propagates, and `max` wins where the bounds cross."""
def copysign(x1: Any, x2: Any) -> Any:
    """The magnitude of `x1` with the sign of `x2`."""
def divide(x1: Any, x2: Any) -> Any:
    """The true quotient."""
def fmax(x1: Any, x2: Any) -> Any:
    """The greater value, ignoring a NaN."""
def fmin(x1: Any, x2: Any) -> Any:
    """The lesser value, ignoring a NaN."""
def general_pow(x1: Any, x2: Any) -> Any:
    """C's `pow`. For integers, a negative exponent gives 0 unless the base is 1 or -1."""
def hypot(x1: Any, x2: Any) -> Any:
    """`sqrt(x1^2 + x2^2)`, without overflow on the way."""
def lerp(start: Any, end: Any, weight: Any) -> Any:
    """`start + weight * (end - start)`, exact at both ends."""
def maximum(x1: Any, x2: Any) -> Any:
    """The greater value, or NaN if either is."""
def minimum(x1: Any, x2: Any) -> Any:
    """The lesser value, or NaN if either is."""
def multiply(x1: Any, x2: Any) -> Any:
    """The product. On `bool`, logical and."""
def nan_to_num(x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    """Replaces NaN and the infinities. By default an infinity becomes the finite value nearest to it."""
def negative(x: Any) -> Any:
    """The negation."""
def pow(x1: Any, x2: Any) -> Any:
    """`x1` to the power `x2`. A constant exponent of 1, 2, 3, -1, -2, 0.5 or -0.5 becomes products and roots."""
def reciprocal(x: Any) -> Any:
    """`1 / x`."""
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
def sqrt(x: Any) -> Any:
    """The square root."""
def square(x: Any) -> Any:
    """`x * x`."""
def subtract(x1: Any, x2: Any) -> Any:
    """The difference."""
def attention(query: Any, key: Any, value: Any, mask: Any = None, scale: float | None = None, causal: _Bool = False) -> Any:
    """`softmax(scale * query @ key^T + mask) @ value` over `[.., heads, length, size]`. A `bool` mask keeps where it is true, `causal` keeps keys up to the query's position, and a row with nothing kept gives 0. `scale` defaults to `1 / sqrt(size)`. Keys and values may have a divisor of the query's heads."""
def attention_gradient(gradient: Any, query: Any, key: Any, value: Any, output: Any, logsumexp: Any, mask: Any = None, first: Any = None, last: Any = None, count: Any = None, scale: float | None = None) -> Any:
    """The gradients of `banded_attention` with no `cap`, from that of its output and from both its results."""
def attention_scores(query: Any, key: Any, mask: Any = None, first: Any = None, last: Any = None, count: Any = None, scale: float | None = None, cap: float | None = None) -> Any:
    """What `banded_attention` takes the softmax of, with minus infinity for a hidden key. For halves it is `f32`."""
def attention_with_logsumexp(query: Any, key: Any, value: Any, mask: Any = None, scale: float | None = None, causal: _Bool = False) -> Any:
    """`attention`, and the `logsumexp` of each row of scores, which for halves is `f32`."""
def banded_attention(query: Any, key: Any, value: Any, mask: Any = None, first: Any = None, last: Any = None, count: Any = None, scale: float | None = None, cap: float | None = None) -> Any:
    """`attention_with_logsumexp` in which a query sees only the keys that `band_mask` shows, whatever the others and their values hold. The bounds broadcast to `[.., heads]`. With `cap`, scores become `cap * tanh(scores / cap)` before `mask` applies."""
def angle(x: Any) -> Any:
    """The angle from the positive real axis, from minus pi to pi."""
def complex(real: Any, imag: Any) -> Any:
    """The complex number with these parts."""
def complex_part(x: Any, imaginary: _Bool = False) -> Any:
    """The real or the imaginary part of a complex `x`."""
def conj(x: Any) -> Any:
    """The complex conjugate, which is `x` itself unless that is complex."""
def imag(x: Any) -> Any:
    """The imaginary part, which is zero unless `x` is complex."""
def real(x: Any) -> Any:
    """The real part, which is `x` itself unless that is complex."""
def contract(a: Any, b: Any, a_labels: int | Sequence[int], b_labels: int | Sequence[int], labels: int | Sequence[int]) -> Any:
    """The sum of products over the labels that the result lacks. Each list labels the axes of one tensor with distinct numbers, and each label is in at least two lists."""
def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """`x @ weight^T + bias`, rounded once."""
def matmul(a: Any, b: Any, transpose_a: _Bool = False, transpose_b: _Bool = False) -> Any:
    """The matrix product, as NumPy's. Batch axes broadcast. A flag swaps the last two axes of its operand, and is ignored on a vector."""
def vecdot(x1: Any, x2: Any, axis: int = -1) -> Any:
    """The dot product along an axis of the broadcast operands, of which the first is conjugated."""
def conv_transpose(x: Any, weight: Any, bias: Any = None, stride: int | Sequence[int] = (1,), padding: int | Size | Sequence[int | Size] = (0,), dilation: int | Sequence[int] = (1,), groups: int | Size = 1, output_padding: int | Size | Sequence[int | Size] = (0,)) -> Any:
    """The transpose of `convolution`: `[N, C, ..]` with `[C, O / groups, ..]`. `output_padding` lengthens the far end of each spatial axis."""
def conv_weight_gradient(x: Any, cotangent: Any, window: int | Size | Sequence[int | Size], stride: int | Sequence[int] = (1,), padding: int | Size | Sequence[int | Size] = (0,), dilation: int | Sequence[int] = (1,), groups: int | Size = 1) -> Any:
    """The gradient of `convolution` for a weight whose spatial sizes are `window`."""
def convolution(x: Any, weight: Any, bias: Any = None, stride: int | Sequence[int] = (1,), padding: int | Size | Sequence[int | Size] = (0,), dilation: int | Sequence[int] = (1,), groups: int | Size = 1) -> Any:
    """Cross-correlates `[N, C, ..]` with `[O, C / groups, ..]`, over any number of spatial axes. `padding` has one entry, one for each spatial axis, or all the befores and then all the afters."""
def correlate(x: Any, weight: Any, stride: int | Sequence[int] = (1,), dilation: int | Sequence[int] = (1,), groups: int | Size = 1) -> Any:
    """`convolution` with no padding and no bias."""
def bitcast(x: Any, dtype: Any) -> Any:
    """The same bits as another dtype of the same size. Neither is `bool`."""
def iota(size: int | Size) -> Any:
    """The `i64` vector `0, 1, .., size - 1`."""
def one_hot(indices: Any, num_classes: int | Size, dtype: Any = 'i64') -> Any:
    """Adds a last axis that is 1 at each index and 0 elsewhere. An index out of range gives only zeros."""
def stop_gradient(x: Any) -> Any:
    """`x`, with a derivative of zero."""
def tril(x: Any, k: int | Size = 0) -> Any:
    """Zeroes what lies above diagonal `k` of the last two axes."""
def triu(x: Any, k: int | Size = 0) -> Any:
    """Zeroes what lies below diagonal `k` of the last two axes."""
def dft(x: Any, length: int | Size | None = None, axis: int = -1, inverse: _Bool = False, onesided: _Bool = False, norm: str = 'backward') -> Any:
    """The discrete Fourier transform along `axis`, cut or padded with zeros to `length` points. `onesided` gives only the first `length // 2 + 1` points, or with `inverse` takes those and gives a real signal. `norm` names the direction that divides by `length`."""
def dft_parts(real: Any, imag: Any) -> Any:
    """The forward `dft` along the last axis, on the parts of its numbers, which the result has on its last axis but one. The length is a constant up to 65,536 with no prime factor above 13."""
def gather(params: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Any:
    """Slices of `params` along `axis` (by default `batch_dims`), in the shape `params[:axis] + indices[batch_dims:] + params[axis+1:]`. A negative index is out of range."""
def gather_nd(x: Any, indices: Any, batch_dims: int = 0) -> Any:
    """The slices of `x` at the coordinates that the last axis of `indices` lists. Negative indices count from the end."""
def scatter(x: Any, indices: Any, updates: Any, axis: int | None = None, batch_dims: int = 0, reduce: str = 'replace') -> Any:
    """`x` with `updates` combined into the elements that `gather` would read. With `replace`, the last of repeated indices wins."""
def scatter_along_axis(x: Any, indices: Any, updates: Any, axis: int = -1, reduce: str = 'replace', include_self: _Bool = True) -> Any:
    """`x` with each of `updates` combined into the element that `take_along_axis` would read. On other axes `indices` may be shorter than `x`. Without `include_self`, an element that is hit forgets its old value."""
def scatter_nd(x: Any, indices: Any, updates: Any, reduce: str = 'replace') -> Any:
    """`x` with `updates` combined into the slices that `gather_nd` would read."""
def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Any:
    """One element for each index, which stands in for its own position on `axis`. Negative indices count from the end. On other axes a size of 1 broadcasts."""
def cholesky(a: Any, upper: _Bool = False) -> Any:
    """The lower triangular `l` with `l @ l^H = a`, or with `upper` its adjoint. It reads only that triangle of `a`. A matrix that is not positive definite gives NaN."""
def cholesky_rows(a: Any) -> Any:
    """The upper `cholesky` factor, with NaN in only the rows from the first at which it fails."""
def det(a: Any) -> Any:
    """The determinant of each square matrix in the last two axes."""
def inv(a: Any) -> Any:
    """The inverse of each square matrix in the last two axes, or NaN as for `solve`."""
def lu(a: Any) -> Any:
    """The factors of the square `a[permutation] = l @ u`, by partial pivoting, in one matrix that leaves out the ones on the diagonal of `l`. Step `i` swapped the rows `i` and `pivots[i]`."""
def slogdet(a: Any) -> Any:
    """The sign of the determinant, and the logarithm of its absolute value."""
def solve(a: Any, b: Any, transpose_a: _Bool = False) -> Any:
    """The matrix `x` with `a @ x = b`. Batch axes broadcast. A matrix whose `lu` has a pivot of zero gives NaN."""
def solve_triangular(a: Any, b: Any, lower: _Bool = False, unit_diagonal: _Bool = False) -> Any:
    """The matrix `x` with `a @ x = b`, where only one triangle of `a` is read. Batch axes broadcast. A zero on the diagonal gives NaN."""
def bitwise_and(x1: Any, x2: Any) -> Any:
    """The and of each bit."""
def bitwise_invert(x: Any) -> Any:
    """The complement of each bit."""
def bitwise_left_shift(x1: Any, x2: Any) -> Any:
    """`x1 << x2`. A count that is negative, or the width or more, gives 0."""
def bitwise_or(x1: Any, x2: Any) -> Any:
    """The or of each bit."""
def bitwise_right_shift(x1: Any, x2: Any) -> Any:
    """`x1 >> x2`. A count that is negative, or the width or more, gives the sign fill."""
def bitwise_xor(x1: Any, x2: Any) -> Any:
    """The exclusive or of each bit."""
def equal(x1: Any, x2: Any) -> Any:
    """`x1 == x2`."""
def greater(x1: Any, x2: Any) -> Any:
    """`x1 > x2`."""
def greater_equal(x1: Any, x2: Any) -> Any:
    """`x1 >= x2`."""
def isfinite(x: Any) -> Any:
    """Whether `x` is neither infinite nor NaN."""
def isinf(x: Any) -> Any:
    """Whether `x` is infinite."""
def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
def less(x1: Any, x2: Any) -> Any:
    """`x1 < x2`."""
def less_equal(x1: Any, x2: Any) -> Any:
    """`x1 <= x2`."""
def logical_and(x1: Any, x2: Any) -> Any:
    """Whether both are nonzero."""
def logical_not(x: Any) -> Any:
    """Whether `x` is zero."""
def logical_or(x1: Any, x2: Any) -> Any:
    """Whether either is nonzero."""
def logical_xor(x1: Any, x2: Any) -> Any:
    """Whether exactly one is nonzero."""
def not_equal(x1: Any, x2: Any) -> Any:
    """`x1 != x2`."""
def signbit(x: Any) -> Any:
    """Whether the sign bit is set, as it is for -0.0."""
def band_mask(first: Any = None, last: Any = None, count: Any = None, *, rows: int | Size, columns: int | Size) -> Any:
    """`bool` matrices that are true in row `i` and column `j` if `first <= j - i <= last` and `j < count`. The bounds are integers, and broadcast to the batch of matrices."""
def masked_matmul(a: Any, b: Any, mask: Any, masks: str = 'terms') -> Any:
    """With `terms`, `a @ b` without the terms whose element of `a` the mask hides, so that a NaN in those has no effect. With `result`, `a @ b^T` with 0 where the mask is false. What a `band_mask` hides is not computed."""
def zero_unused(x: Any, used: Any) -> Any:
    """`x` with 0 wherever `used` is false. If the call updates the input `x` in place with this result, or with a `scatter` into it, those elements are left as they are, so that a step need not touch the whole of a cache."""
def acos(x: Any) -> Any:
    """The inverse cosine."""
def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""
def asin(x: Any) -> Any:
    """The inverse sine."""
def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""
def atan(x: Any) -> Any:
    """The inverse tangent."""
def atan2(x1: Any, x2: Any) -> Any:
    """The angle of the point `(x2, x1)`."""
def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""
def cos(x: Any) -> Any:
    """The cosine."""
def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
def digamma(x: Any) -> Any:
    """The derivative of `lgamma`."""
def erf(x: Any) -> Any:
    """The error function."""
def erfc(x: Any) -> Any:
    """`1 - erf(x)`, accurate for large `x`."""
def erfinv(x: Any) -> Any:
    """The inverse of `erf`."""
def exp(x: Any) -> Any:
    """`e^x`."""
def exp2(x: Any) -> Any:
    """`2^x`."""
def expm1(x: Any) -> Any:
    """`e^x - 1`, accurate near zero."""
def lgamma(x: Any) -> Any:
    """The logarithm of the absolute value of the gamma function."""
def log(x: Any) -> Any:
    """The natural logarithm."""
def log10(x: Any) -> Any:
    """The logarithm to base 10."""
def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near zero."""
def log2(x: Any) -> Any:
    """The logarithm to base 2."""
def logaddexp(x1: Any, x2: Any) -> Any:
    """`log(e^x1 + e^x2)`, without overflow."""
def logit(x: Any) -> Any:
    """`log(x / (1 - x))`, the inverse of `sigmoid`."""
def ndtri(x: Any) -> Any:
    """The inverse of the standard normal distribution function, accurate for the least `x`."""
def sigmoid(x: Any) -> Any:
    """`1 / (1 + e^-x)`."""
def sin(x: Any) -> Any:
    """The sine."""
def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
def tan(x: Any) -> Any:
    """The tangent."""
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
def xlogy(x1: Any, x2: Any) -> Any:
    """`x1 * log(x2)`, and 0 where `x1` is 0 and `x2` is not NaN."""
def matrix_exp(a: Any) -> Any:
    """The exponential of each square matrix in the last two axes."""
def matrix_exp_frechet(a: Any, e: Any) -> Any:
    """The derivative of `matrix_exp` at `a` along `e`: the upper right block of the exponential of `[[a, e], [0, a]]`."""
def batch_norm(x: Any, mean: Any, variance: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-05) -> Any:
    """Normalises each channel of `[N, C, ..]` by the given statistics, then scales and shifts it. For training, take them from `moments`."""
def group_norm(x: Any, weight: Any = None, bias: Any = None, *, groups: int | Size, epsilon: float = 1e-05) -> Any:
    """Normalises each group of channels of `[N, C, ..]`, then scales and shifts each channel."""
def instance_norm(x: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-05) -> Any:
    """Normalises each channel of each item of `[N, C, ..]`, then scales and shifts each channel."""
def layer_norm(x: Any, weight: Any = None, bias: Any = None, axis: int = -1, epsilon: float = 1e-05) -> Any:
    """Normalises to mean 0 and variance 1 over the axes from `axis` on, then scales and shifts."""
def local_response_norm(x: Any, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0) -> Any:
    """Divides `[N, C, ..]` by `(k + alpha * m)^beta`, where `m` is the mean square of `size` neighbouring channels, `size / 2` of them before."""
def log_softmax(x: Any, axis: int = -1) -> Any:
    """`log(softmax(x))`, without overflow or underflow."""
def moments(x: Any, axis: int | Sequence[int] | None = None, keepdims: _Bool = False) -> Any:
    """The mean and the uncorrected variance over the given axes, as the norms compute them. For halves they are `f32`."""
def rms_norm(x: Any, weight: Any = None, axis: int = -1, epsilon: float = 1e-05) -> Any:
    """Divides by the root mean square over the axes from `axis` on, then scales."""
def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x) / sum(exp(x))` along an axis, without overflow."""
def eigh(a: Any, vectors: _Bool = True) -> Any:
    """The eigenvalues of a Hermitian matrix from the least up, and with `vectors` its eigenvectors as columns. It reads only the lower triangle."""
def qr(a: Any, mode: str = 'reduced') -> Any:
    """`q` with orthonormal columns and the upper triangular `r`, with `q @ r = a`. A `complete` `q` is square, and the mode `r` gives that alone."""
def svd(a: Any, vectors: _Bool = True, full_matrices: _Bool = False) -> Any:
    """The singular values `s` from the greatest down, and with `vectors` then `u` and `vh`, with `u * s @ vh = a`. `full_matrices` makes those square."""
def adaptive_avg_pool(x: Any, shape: int | Size | Sequence[int | Size]) -> Any:
    """Averages the last `len(shape)` axes down to `shape`. Output `i` of `m` covers `floor(i * n / m)..ceil((i + 1) * n / m)`."""
def adaptive_max_pool(x: Any, shape: int | Size | Sequence[int | Size]) -> Any:
    """The maximum of each window of `adaptive_avg_pool`, and its row-major position within the pooled axes."""
def avg_pool(x: Any, window: int | Size | Sequence[int | Size], stride: int | Sequence[int] | None = None, padding: int | Size | Sequence[int | Size] = (0,), dilation: int | Sequence[int] = (1,), ceil_mode: _Bool = False, count_include_pad: _Bool = True, divisor: int | None = None) -> Any:
    """The mean of each window, with the options of `max_pool`. `divisor` replaces the count."""
def max_pool(x: Any, window: int | Size | Sequence[int | Size], stride: int | Sequence[int] | None = None, padding: int | Size | Sequence[int | Size] = (0,), dilation: int | Sequence[int] = (1,), ceil_mode: _Bool = False) -> Any:
    """The maximum of each window over the last `len(window)` axes. `stride` defaults to the window, and `padding` is as in `convolution`. `ceil_mode` keeps a last window that overhangs, if it starts before the far padding."""
def max_pool_with_indices(x: Any, window: int | Size | Sequence[int | Size], stride: int | Sequence[int] | None = None, padding: int | Size | Sequence[int | Size] = (0,), dilation: int | Sequence[int] = (1,), ceil_mode: _Bool = False) -> Any:
    """`max_pool`, and the row-major position of each maximum within the pooled axes."""
def overlap_add(x: Any, shape: int | Size | Sequence[int | Size], stride: int | Sequence[int] = (1,), dilation: int | Sequence[int] = (1,)) -> Any:
    """The transpose of `sliding_windows`: adds the windows up into axes of sizes `shape`."""
def sliding_windows(x: Any, window: int | Size | Sequence[int | Size], stride: int | Sequence[int] = (1,), dilation: int | Sequence[int] = (1,)) -> Any:
    """Replaces the last `len(window)` axes with the positions of a window, and then the positions within it."""
def random_normal(key: Any, shape: int | Size | Sequence[int | Size], dtype: Any = 'f32') -> Any:
    """As `random_uniform`, from the standard normal distribution. They are those of JAX, but for rounding."""
def random_uniform(key: Any, shape: int | Size | Sequence[int | Size], dtype: Any = 'f32') -> Any:
    """For each integer in `key`, floats of this `shape` from 0 up to 1. They come from `threefry` of their row-major positions, and are those of JAX."""
def threefry(key: Any, counter: Any) -> Any:
    """The `u64` that Threefry-2x32 with 20 rounds makes of two integers, which broadcast. Each of the three has its first word in its high half. A result serves as random bits, or as another key."""
def all(x: Any, axis: int | Sequence[int] | None = None, keepdims: _Bool = False) -> Any:
    """Whether every element over the given axes is nonzero."""
def any(x: Any, axis: int | Sequence[int] | None = None, keepdims: _Bool = False) -> Any:
    """Whether any element over the given axes is nonzero."""
def argmax(x: Any, axis: int | None = None, keepdims: _Bool = False) -> Any:
    """The position of the first NaN, or else of the first greatest value, along `axis` or in the flattened tensor."""
def argmin(x: Any, axis: int | None = None, keepdims: _Bool = False) -> Any:
    """The position of the first NaN, or else of the first least value, along `axis` or in the flattened tensor."""
def logsumexp(x: Any, axis: int | Sequence[int] | None = None, keepdims: _Bool = False) -> Any:
    """`log(sum(exp(x)))`, without overflow."""
def sum_to(x: Any, shape: int | Size | Sequence[int | Size]) -> Any:
    """Undoes a broadcast from `shape`: sums over the leading axes that it lacks, and over those where it has size 1."""
def vector_norm(x: Any, axis: int | Sequence[int] | None = None, keepdims: _Bool = False, ord: float = 2.0) -> Any:
    """`sum(abs(x)^ord)^(1 / ord)`. `ord` may be 0 or infinite."""
def resize(x: Any, shape: int | Size | Sequence[int | Size], mode: str = 'nearest', coordinates: str = 'half_pixel', rounding: str = 'round_prefer_floor', scales: float | Sequence[float] | None = None, cubic_coefficient: float = -0.75, exclude_outside: _Bool = False, antialias: _Bool = False, roi: float | Sequence[float] | None = None, extrapolation: float = 0.0) -> Any:
    """Resamples the last `len(shape)` axes to `shape`. `scales` replaces the ratios of the sizes when mapping coordinates; the other options are those of ONNX `Resize`, with `roi` as all the starts and then all the ends."""
def ceil(x: Any) -> Any:
    """Rounds up."""
def floor(x: Any) -> Any:
    """Rounds down."""
def floor_divide(x1: Any, x2: Any) -> Any:
    """The quotient rounded down, as Python's `//`."""
def fmod(x1: Any, x2: Any) -> Any:
    """The exact remainder with the sign of `x1`. An integer zero divisor is a run-time error."""
def remainder(x1: Any, x2: Any) -> Any:
    """The remainder with the sign of `x2`, as Python's `%`."""
def trunc(x: Any) -> Any:
    """Rounds toward zero."""
def trunc_divide(x1: Any, x2: Any) -> Any:
    """The quotient rounded toward zero. An integer zero divisor is a run-time error."""
def grid_sample(x: Any, grid: Any, mode: str = 'linear', padding: str = 'zeros', align_corners: _Bool = False) -> Any:
    """Samples `x`, `[N, C, ..]` with up to 3 spatial axes, at the points of `grid`, `[N, .., axes]`. A point lists its coordinates from the last axis to the first, and -1 and 1 are the edges of the image, or with `align_corners` the centres of its outer pixels. `padding` says what lies beyond them."""
def cumulative_argmax(x: Any, axis: int = -1, least: _Bool = False) -> Any:
    """The position of the running maximum, or with `least` minimum: the last NaN, or else the last of a tie."""
def cumulative_max(x: Any, axis: int = -1) -> Any:
    """The running maximum and its position."""
def cumulative_min(x: Any, axis: int = -1) -> Any:
    """The running minimum and its position."""
def linear_recurrence(a: Any, b: Any, axis: int = -1, reverse: _Bool = False) -> Any:
    """`y[i] = a[i] * y[i - 1] + b[i]` along an axis, from `y[0] = b[0]`. The operands have one shape."""
def logcumsumexp(x: Any, axis: int = -1) -> Any:
    """`log(cumulative_sum(exp(x)))`, without overflow or underflow."""
def compress(condition: Any, x: Any, axis: int | None = None, size: int | Size | None = None) -> Any:
    """The slices of `x` along `axis`, or the elements of the flattened tensor, at which the vector `condition` is true. Their number is computed, or with `size` they are cut or filled with the first to that."""
def flip(x: Any, axis: int | Sequence[int] | None = None) -> Any:
    """Reverses the given axes, or by default all."""
def select(x: Any, axis: int, index: int | Size) -> Any:
    """The slice at one position of an axis, without that axis. A negative `index` counts from the end."""
def slice(x: Any, axis: int, start: int | Size | None = None, stop: int | Size | None = None, step: int = 1) -> Any:
    """Python's `start:stop:step` on one axis: negative bounds count from the end, and bounds are clamped."""
def slice_scatter(x: Any, update: Any, axis: int, start: int | Size | None = None, stop: int | Size | None = None, step: int = 1) -> Any:
    """`x` with `update`, broadcast, in place of the elements that `slice` would take."""
def stack(tensors: Sequence[Any], axis: int = 0) -> Any:
    """Joins tensors of one shape along a new axis."""
def strided_slice(x: Any, starts: int | Size | Sequence[int | Size], shape: int | Size | Sequence[int | Size], steps: int | Sequence[int]) -> Any:
    """On each axis, `shape[a]` elements from `starts[a]`, `steps[a]` apart. All must be in range. A step may be negative."""
def update_slice(x: Any, update: Any, starts: int | Size | Sequence[int | Size], steps: int | Sequence[int]) -> Any:
    """`x` with `update` in place of the elements that `strided_slice` would take."""
def top_k(x: Any, k: int | Size, axis: int = -1, largest: _Bool = True) -> Any:
    """The `k` greatest, or least, values along an axis, in order, and their positions. Ties go to the earlier."""
def broadcast_to(x: Any, shape: int | Size | Sequence[int | Size]) -> Any:
    """Repeats `x` along new leading axes and along axes of size 1."""
def diagonal(x: Any, offset: int = 0, axis1: int = -2, axis2: int = -1) -> Any:
    """Removes two axes and appends one that runs along their diagonal `offset`."""
def expand_dims(x: Any, axis: int | Sequence[int] = (0,)) -> Any:
    """Inserts axes of size 1, at positions counted in the result."""
def flatten(x: Any, start_axis: int = 0, end_axis: int = -1) -> Any:
    """Merges the axes from `start_axis` to `end_axis`, both included."""
def matrix_transpose(x: Any) -> Any:
    """Swaps the last two axes."""
def permute_dims(x: Any, axes: int | Sequence[int]) -> Any:
    """Reorders the axes: axis `i` of the result is axis `axes[i]` of `x`."""
def squeeze(x: Any, axis: int | Sequence[int] | None = None) -> Any:
    """Removes the given axes, which have size 1, or by default all that do; a symbolic size must then not be 1."""
def tile(x: Any, repetitions: int | Size | Sequence[int | Size]) -> Any:
    """Repeats the whole of `x` along each axis. `repetitions` lines up with the last axes."""
