graph tan(%x: f32[3, N]) {
  %y = tan(%x)
  return %y
}
