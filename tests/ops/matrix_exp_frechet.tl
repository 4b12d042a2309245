graph matrix_exp_frechet(%a: f32[2, 2], %e: f32[2, 2]) {
  %y = matrix_exp_frechet(%a, %e)
  return %y
}
