# The consumers take over the axes of the product across the reshape.
# launches: 1
graph g(%x: f32[6, 10, 20], %r: f32[6, 10, 48]) {
  %w = weight f32[20, 48]
  %flat = reshape(%x, [60, 20])
  %y = matmul(%flat, %w)
  %back = reshape(%y, [6, 10, 48])
  %sum = add(%back, %r)
  %n = layer_norm(%sum)
  return %n
}
