graph multiply(%x1: f32[3, N], %x2: f32[N]) {
  %y = multiply(%x1, %x2)
  return %y
}
