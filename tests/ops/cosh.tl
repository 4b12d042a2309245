graph cosh(%x: f32[3, N]) {
  %y = cosh(%x)
  return %y
}
