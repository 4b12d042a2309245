graph asinh(%x: f32[3, N]) {
  %y = asinh(%x)
  return %y
}
