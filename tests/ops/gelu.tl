graph gelu(%x: f32[3, N]) {
  %y = gelu(%x)
  return %y
}
