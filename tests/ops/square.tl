graph square(%x: f32[3, N]) {
  %y = square(%x)
  return %y
}
