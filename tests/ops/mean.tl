graph mean(%x: f32[3, N]) {
  %y = mean(%x, 1)
  return %y
}
