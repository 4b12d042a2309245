graph celu(%x: f32[3, N]) {
  %y = celu(%x, alpha=2.0)
  return %y
}
