graph log_softmax(%x: f32[3, N]) {
  %y = log_softmax(%x, axis=0)
  return %y
}
