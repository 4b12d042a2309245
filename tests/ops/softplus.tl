graph softplus(%x: f32[3, N]) {
  %y = softplus(%x, beta=2.0)
  return %y
}
