# The scores are never stored whole.
# launches: 1, snapshot
graph g(%q: f32[8, 80, 16], %k: f32[8, 80, 16], %v: f32[8, 80, 16]) {
  %s = matmul(%q, %k, transpose_b=true)
  %t = multiply(%s, 0.25)
  %p = softmax(%t, axis=-1)
  %o = matmul(%p, %v)
  return %o
}
