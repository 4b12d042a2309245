graph scatter_nd(%x: f32[3, 4, N], %updates: f32[3, N]) {
  %i = constant i64[3, 2] [-1, 0, 2, 2, 1, -4]
  %y = scatter_nd(%x, %i, %updates)
  return %y
}
