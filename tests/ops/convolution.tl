graph convolution(%x: f32[2, 3, N, 6], %w: f32[4, 3, 3, 2], %bias: f32[4]) {
  %y = convolution(%x, %w, %bias, stride=[2, 1], padding=1)
  return %y
}
