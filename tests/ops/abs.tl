graph abs(%x: f32[3, N]) {
  %y = abs(%x)
  return %y
}
