graph stack(%x: f32[3, N], %b: f32[3, N]) {
  %y = stack(%x, %b, axis=1)
  return %y
}
