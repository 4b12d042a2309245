graph vector_norm(%x: f32[3, N]) {
  %y = vector_norm(%x, 1)
  return %y
}
