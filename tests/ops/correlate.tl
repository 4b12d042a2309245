graph correlate(%x: f32[2, 4, N], %w: f32[6, 2, 2]) {
  %y = correlate(%x, %w, dilation=2, groups=2)
  return %y
}
