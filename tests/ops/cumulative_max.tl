graph cumulative_max(%x: f32[3, N]) {
  %values, %indices = cumulative_max(%x)
  return %values, %indices
}
