# Weights packed at each call, and images that are stored with their channels first.
# launches: 1
graph g(%x: f32[3, 4, 9, 9], %w: f32[16, 4, 3, 3]) {
  %y = convolution(%x, %w)
  return %y
}
