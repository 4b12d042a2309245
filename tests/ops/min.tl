graph min(%x: f32[2, 3, N]) {
  %y = min(%x, 0)
  return %y
}
