graph take(%x: f32[4, N]) {
  %i = constant i64[3, 2] [-1, 0, 2, 2, 1, -4]
  %y = take(%x, %i, axis=0)
  return %y
}
