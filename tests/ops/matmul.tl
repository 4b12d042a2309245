graph matmul(%a: f32[2, 1, N, 5], %b: f32[3, 7, 5]) {
  %y = matmul(%a, %b, transpose_b=true)
  return %y
}
