graph group_norm(%x: f32[2, 4, N], %w: f32[4], %b: f32[4]) {
  %y = group_norm(%x, %w, %b, groups=2)
  return %y
}
