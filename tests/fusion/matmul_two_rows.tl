# Too few rows for a tile, so the other operand is swept a few rows at a time.
# launches: 2
graph g(%a: f32[2, 300], %b: f32[300, 270]) {
  %c = matmul(%a, %b)
  return %c
}
