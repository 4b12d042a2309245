graph linear(%x: f32[N, 5], %weight: f32[7, 5], %bias: f32[7]) {
  %y = linear(%x, %weight, %bias)
  return %y
}
