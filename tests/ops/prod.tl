graph prod(%x: f32[2, 3, N]) {
  %y = prod(%x, 1)
  return %y
}
