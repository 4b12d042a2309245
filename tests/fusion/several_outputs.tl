# launches: 1
graph g(%p: f32[N], %g: f32[N], %m: f32[N]) {
  %old = multiply(%m, 0.9)
  %next = add(%old, %g)
  %step = multiply(%next, 0.01)
  %q = subtract(%p, %step)
  return %q, %next
}
