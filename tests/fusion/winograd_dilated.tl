# Tiles that are woven into each other. Some of the last lie wholly past the edge.
# launches: 9
graph g(%x: f32[1, 32, 25, 37]) {
  %w = weight f32[32, 32, 3, 3]
  %y = convolution(%x, %w, padding=[2, 3], dilation=[2, 3])
  return %y
}
