graph max(%x: f32[2, 3, N]) {
  %y = max(%x, -1, keepdims=true)
  return %y
}
