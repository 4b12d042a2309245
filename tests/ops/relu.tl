graph relu(%x: f32[3, N]) {
  %y = relu(%x)
  return %y
}
