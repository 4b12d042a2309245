graph std(%x: f32[3, N]) {
  %y = std(%x, 0)
  return %y
}
