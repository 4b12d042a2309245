graph concat(%x: f32[3, N], %b: f32[3, 2], %c: f32[3, N]) {
  %y = concat(%x, %b, %c, axis=1)
  return %y
}
