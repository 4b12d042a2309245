graph instance_norm(%x: f32[2, 4, N], %w: f32[4], %b: f32[4]) {
  %y = instance_norm(%x, %w, %b)
  return %y
}
