graph max_pool_with_indices(%x: f32[3, N]) {
  %values, %indices = max_pool_with_indices(%x, 2)
  return %values, %indices
}
