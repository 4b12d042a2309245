graph sin(%x: f32[3, N]) {
  %y = sin(%x)
  return %y
}
