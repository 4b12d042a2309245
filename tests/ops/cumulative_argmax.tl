graph cumulative_argmax(%x: f32[3, N]) {
  %y = cumulative_argmax(%x)
  return %y
}
