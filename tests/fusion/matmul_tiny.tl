# Each lane takes a matrix.
# launches: 1
graph g(%a: f32[203, 3, 3], %b: f32[203, 3, 3]) {
  %c = matmul(%a, %b)
  %d = matmul(%c, %a)
  return %d
}
