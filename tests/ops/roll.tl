graph roll(%x: f32[3, N]) {
  %y = roll(%x, 1, axis=0)
  return %y
}
