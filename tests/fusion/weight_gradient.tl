# Far more terms than results: blocks of terms are a batch, whose results are then summed.
# launches: 2
graph g(%a: f32[2100, 7], %b: f32[2100, 9]) {
  %c = matmul(%a, %b, transpose_a=true)
  return %c
}
