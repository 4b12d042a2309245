graph iota(%x: f32[3, N]) {
  %y = iota(N)
  return %y
}
