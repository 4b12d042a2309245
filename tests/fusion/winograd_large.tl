# Tiles of 4x4, which overhang both edges.
# launches: 8
graph g(%x: f32[1, 32, 23, 22]) {
  %w = weight f32[32, 32, 3, 3]
  %y = convolution(%x, %w, padding=[1])
  return %y
}
