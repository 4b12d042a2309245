graph selu(%x: f32[3, N]) {
  %y = selu(%x)
  return %y
}
