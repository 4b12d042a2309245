graph cumulative_min(%x: f32[3, N]) {
  %values, %indices = cumulative_min(%x, axis=0)
  return %values, %indices
}
