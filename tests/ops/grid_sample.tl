graph grid_sample(%x: f32[N, 2, 5], %grid: f32[N, 3, 1]) {
  %y = grid_sample(%x, %grid)
  return %y
}
