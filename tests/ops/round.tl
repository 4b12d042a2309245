graph round(%x: f32[3, N]) {
  %y = round(%x)
  return %y
}
