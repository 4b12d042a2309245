graph adaptive_avg_pool(%x: f32[2, 3, N, 6]) {
  %y = adaptive_avg_pool(%x, [2, 3])
  return %y
}
