graph isinf(%x: f32[3, N]) {
  %y = isinf(%x)
  return %y
}
