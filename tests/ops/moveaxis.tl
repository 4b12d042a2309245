graph moveaxis(%x: f32[2, 3, N]) {
  %y = moveaxis(%x, 0, -1)
  return %y
}
