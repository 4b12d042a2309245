# launches: 1
graph g(%x: f32[5, 19, C]) {
  %p = softmax(%x, axis=1)
  return %p
}
