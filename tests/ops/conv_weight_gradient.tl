graph conv_weight_gradient(%x: f32[2, 3, N], %cotangent: f32[2, 4, N]) {
  %y = conv_weight_gradient(%x, %cotangent, window=3, padding=1)
  return %y
}
