graph log1p(%x: f32[3, N]) {
  %y = log1p(%x)
  return %y
}
