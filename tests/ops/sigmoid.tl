graph sigmoid(%x: f32[3, N]) {
  %y = sigmoid(%x)
  return %y
}
