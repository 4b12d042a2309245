graph conv_transpose(%x: f32[2, 3, N], %w: f32[3, 4, 4]) {
  %y = conv_transpose(%x, %w, stride=2, padding=1, output_padding=1)
  return %y
}
