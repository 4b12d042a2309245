graph rms_norm(%x: f32[3, N], %w: f32[N]) {
  %y = rms_norm(%x, %w)
  return %y
}
