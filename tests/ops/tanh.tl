graph tanh(%x: f32[3, N]) {
  %y = tanh(%x)
  return %y
}
