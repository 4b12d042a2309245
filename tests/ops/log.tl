graph log(%x: f32[3, N]) {
  %y = log(%x)
  return %y
}
