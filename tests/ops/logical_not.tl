graph logical_not(%x: f32[3, N]) {
  %y = logical_not(%x)
  return %y
}
