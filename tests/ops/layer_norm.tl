graph layer_norm(%x: f32[3, N], %w: f32[N], %b: f32[N]) {
  %y = layer_norm(%x, %w, %b)
  return %y
}
