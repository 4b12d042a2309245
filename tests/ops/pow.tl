graph pow(%x: f32[3, N]) {
  %y = pow(%x, 3)
  return %y
}
