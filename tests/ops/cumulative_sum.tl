graph cumulative_sum(%x: f32[3, N]) {
  %y = cumulative_sum(%x, axis=1, exclusive=true, reverse=true)
  return %y
}
