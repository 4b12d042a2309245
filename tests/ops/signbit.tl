graph signbit(%x: f32[3, N]) {
  %y = signbit(%x)
  return %y
}
