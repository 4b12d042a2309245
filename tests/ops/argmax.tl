graph argmax(%x: f32[3, N]) {
  %y = argmax(%x, 1)
  return %y
}
