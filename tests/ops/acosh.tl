graph acosh(%x: f32[3, N]) {
  %y = acosh(%x)
  return %y
}
