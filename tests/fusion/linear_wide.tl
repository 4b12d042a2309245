# Each tile fetches its share of the next panel of weights.
# launches: 1, snapshot
graph g(%x: f32[24, 128]) {
  %w = weight f32[128, 256]
  %y = matmul(%x, %w)
  return %y
}
