# The consumer runs on a block of tiles, and the weight is packed once.
# launches: 1, snapshot
graph g(%x: f32[M, 40]) {
  %w = weight f32[40, 144]
  %b = weight f32[144]
  %y = matmul(%x, %w)
  %z = add(%y, %b)
  %g = gelu(%z)
  return %g
}
