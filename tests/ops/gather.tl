graph gather(%x: f32[2, N, 3]) {
  %i = constant i64[2, 3] [2, 0, 2, 1, 1, 0]
  %y = gather(%x, %i, axis=2, batch_dims=1)
  return %y
}
