graph slice(%x: f32[3, N]) {
  %y = slice(%x, axis=1, start=1, stop=-1, step=2)
  return %y
}
