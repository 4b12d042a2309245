graph greater_equal(%x1: f32[3, N], %x2: f32[N]) {
  %y = greater_equal(%x1, %x2)
  return %y
}
