graph erf(%x: f32[3, N]) {
  %y = erf(%x)
  return %y
}
