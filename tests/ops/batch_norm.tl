graph batch_norm(%x: f32[2, 4, N], %w: f32[4], %b: f32[4], %mean: f32[4], %deviation: f32[4]) {
  %variance = multiply(%deviation, %deviation)
  %y = batch_norm(%x, %mean, %variance, %w, %b)
  return %y
}
