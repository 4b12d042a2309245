graph diagonal(%x: f32[2, 3, N]) {
  %y = diagonal(%x, 1)
  return %y
}
