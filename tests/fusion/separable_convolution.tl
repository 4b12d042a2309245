# launches: 2
graph g(%x: f32[1, 12, 18, 18]) {
  %depth = weight f32[12, 1, 3, 3]
  %point = weight f32[20, 12, 1, 1]
  %d = convolution(%x, %depth, padding=[1], groups=12)
  %r = relu(%d)
  %y = convolution(%r, %point)
  return %y
}
