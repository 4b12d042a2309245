graph log2(%x: f32[3, N]) {
  %y = log2(%x)
  return %y
}
