graph ceil(%x: f32[3, N]) {
  %y = ceil(%x)
  return %y
}
