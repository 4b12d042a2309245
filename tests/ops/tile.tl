graph tile(%x: f32[3, N]) {
  %y = tile(%x, [2, 1])
  return %y
}
