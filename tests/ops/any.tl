graph any(%x: f32[3, N]) {
  %y = any(%x, 0)
  return %y
}
