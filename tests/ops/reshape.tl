graph reshape(%x: f32[N, 6, 2]) {
  %y = reshape(%x, [-1, 4])
  return %y
}
