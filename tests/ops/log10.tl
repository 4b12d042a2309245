graph log10(%x: f32[3, N]) {
  %y = log10(%x)
  return %y
}
