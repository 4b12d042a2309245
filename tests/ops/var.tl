graph var(%x: f32[3, N]) {
  %y = var(%x, 1, correction=1)
  return %y
}
