# The terms are summed in blocks.
# launches: 1
graph g(%a: f32[9001, 7], %b: f32[9001, 9]) {
  %c = matmul(%a, %b, transpose_a=true)
  return %c
}
