graph glu(%x: f32[4, N]) {
  %y = glu(%x, axis=0)
  return %y
}
