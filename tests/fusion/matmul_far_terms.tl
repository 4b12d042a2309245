# The terms of both operands are far apart: one is copied, and the other's rows are fetched ahead while it is packed.
# launches: 2
graph g(%a: f32[1030, 130], %b: f32[1030, 131]) {
  %c = matmul(%a, %b, transpose_a=true)
  return %c
}
