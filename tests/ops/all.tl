graph all(%x: f32[3, N]) {
  %y = all(%x, 1)
  return %y
}
