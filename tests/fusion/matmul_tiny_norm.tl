# There is no tile, so the sum of squares shares the loops of the product.
# launches: 1, snapshot
graph g(%a: f32[203, 5, 5], %b: f32[203, 5, 5]) {
  %c = matmul(%a, %b)
  %squares = multiply(%c, %c)
  %total = sum(%squares, axis=[1, 2], keepdims=true)
  %norm = sqrt(%total)
  %d = divide(%c, %norm)
  return %d
}
