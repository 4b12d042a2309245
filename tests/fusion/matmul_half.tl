# launches: 1
graph g(%a: f16[M, 50], %b: f16[50, 35]) {
  %c = matmul(%a, %b)
  return %c
}
