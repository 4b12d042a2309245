# The sum over channels holds the loops of the window, and still runs along the lanes.
# launches: 1, snapshot
graph g(%x: f32[1, 9, 9, 40]) {
  %w = weight f32[40, 1, 3, 3]
  %planes = permute_dims(%x, [0, 3, 1, 2])
  %mixed = convolution(%planes, %w, groups=40)
  %pixels = permute_dims(%mixed, [0, 2, 3, 1])
  %y = layer_norm(%pixels)
  return %y
}
