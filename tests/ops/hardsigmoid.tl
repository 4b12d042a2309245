graph hardsigmoid(%x: f32[3, N]) {
  %y = hardsigmoid(%x)
  return %y
}
