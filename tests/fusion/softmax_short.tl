# A few rows go through each pass together.
# launches: 1
graph g(%x: f32[B, R, 21]) {
  %p = softmax(%x, axis=-1)
  return %p
}
