# launches: 1
graph g(%a: f32[B, M, K], %b: f32[K, N], %c: f32[N]) {
  %p = matmul(%a, %b)
  %s = add(%p, %c)
  %r = relu(%s)
  return %r, %p
}
