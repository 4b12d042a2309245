graph cumulative_prod(%x: f32[3, N]) {
  %y = cumulative_prod(%x, axis=0)
  return %y
}
