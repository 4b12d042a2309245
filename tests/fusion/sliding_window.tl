# Several rows of results share each load of the padded image, which is a local.
# launches: 1, snapshot
graph g(%x: f32[2, 6, 14, 30]) {
  %w = weight f32[6, 1, 5, 5]
  %y = convolution(%x, %w, padding=[2], groups=6)
  return %y
}
