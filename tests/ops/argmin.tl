graph argmin(%x: f32[3, N]) {
  %y = argmin(%x, 0, keepdims=true)
  return %y
}
