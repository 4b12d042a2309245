graph prelu(%x: f32[3, N], %weight: f32[3, 1]) {
  %y = prelu(%x, %weight)
  return %y
}
