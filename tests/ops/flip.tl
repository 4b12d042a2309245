graph flip(%x: f32[2, 3, N]) {
  %y = flip(%x, [0, 2])
  return %y
}
