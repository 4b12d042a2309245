graph logical_and(%x1: f32[3, N], %x2: f32[N]) {
  %y = logical_and(%x1, %x2)
  return %y
}
