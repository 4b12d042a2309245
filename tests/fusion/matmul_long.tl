# The terms are summed in blocks.
# launches: 1
graph g(%a: f32[3, 8300]) {
  %b = weight f32[8300, 4]
  %c = matmul(%a, %b)
  return %c
}
