# Neither size is a multiple of the tile's, and packing transposes.
# launches: 1, snapshot
graph g(%a: f32[101, 37], %b: f32[83, 37]) {
  %c = matmul(%a, %b, transpose_b=true)
  return %c
}
