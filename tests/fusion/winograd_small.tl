# Tiles of 2x2.
# launches: 7
graph g(%x: f32[2, 33, 9, 10]) {
  %w = weight f32[35, 33, 3, 3]
  %y = convolution(%x, %w)
  return %y
}
