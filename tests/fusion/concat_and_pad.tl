# The loops are cut at every edge.
# launches: 1
graph g(%a: f32[R, 33], %b: f32[R, C]) {
  %e = exp(%a)
  %j = concat(%e, %b, %a, axis=1)
  %p = pad(%j, before=[1, 2], after=[2, 1])
  return %p
}
