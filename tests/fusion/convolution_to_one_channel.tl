# The first convolution leaves its channels last, so the second has its terms along the lanes.
# launches: 2
graph g(%x: f32[1, 24, 300]) {
  %wide = weight f32[32, 24, 3]
  %narrow = weight f32[1, 32, 7]
  %hidden = convolution(%x, %wide)
  %y = convolution(%hidden, %narrow)
  return %y
}
