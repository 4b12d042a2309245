graph scatter_along_axis(%x: f32[4, 4], %updates: f32[3, 2]) {
  %i = constant i64[3, 2] [-1, 0, 2, 2, 1, -4]
  %y = scatter_along_axis(%x, %i, %updates, reduce=max)
  return %y
}
