graph sum(%x: f32[2, 3, N]) {
  %y = sum(%x, [0, 2])
  return %y
}
