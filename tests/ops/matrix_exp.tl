graph matrix_exp(%a: f32[N, 2, 2]) {
  %y = matrix_exp(%a)
  return %y
}
