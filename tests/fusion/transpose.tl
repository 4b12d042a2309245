# launches: 1, snapshot
graph g(%a: f32[150, 141], %b: f32[141, 150]) {
  %t = matrix_transpose(%b)
  %c = add(%a, %t)
  return %c
}
