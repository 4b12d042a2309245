graph gather_nd(%x: f32[3, 4, N]) {
  %i = constant i64[3, 2] [-1, 0, 2, 2, 1, -4]
  %y = gather_nd(%x, %i)
  return %y
}
