# One row, with a reduction among the consumers.
# launches: 1
graph g(%x: f32[9, 1, 24]) {
  %w = weight f32[9, 24, 70]
  %y = matmul(%x, %w)
  %p = softmax(%y, axis=-1)
  return %p
}
