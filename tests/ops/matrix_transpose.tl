graph matrix_transpose(%x: f32[2, 3, N]) {
  %y = matrix_transpose(%x)
  return %y
}
