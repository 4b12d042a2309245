graph astype(%x: f32[3, N]) {
  %y = astype(%x, f64)
  return %y
}
