graph scatter(%x: f32[2, 3, N], %updates: f32[2, 3, N]) {
  %i = constant i64[2, 3] [2, 0, 2, 1, 1, 0]
  %y = scatter(%x, %i, %updates, batch_dims=1, reduce=add)
  return %y
}
