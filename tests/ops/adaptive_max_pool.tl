graph adaptive_max_pool(%x: f32[N, 5]) {
  %values, %indices = adaptive_max_pool(%x, 3)
  return %values, %indices
}
