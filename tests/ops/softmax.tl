graph softmax(%x: f32[3, N]) {
  %y = softmax(%x)
  return %y
}
