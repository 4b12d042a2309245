graph flatten(%x: f32[2, 3, N]) {
  %y = flatten(%x, 1)
  return %y
}
