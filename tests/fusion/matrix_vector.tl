# Rows share the loads of the vector, and neither size is a multiple of what goes in lockstep.
# launches: 1, snapshot
graph g(%a: f32[70, 301], %x: f32[301]) {
  %y = matmul(%a, %x)
  return %y
}
