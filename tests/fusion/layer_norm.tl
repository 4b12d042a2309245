# launches: 1, snapshot
graph g(%x: f32[R, 300], %r: f32[R, 300], %w: f32[300], %b: f32[300]) {
  %s = add(%x, %r)
  %n = layer_norm(%s, %w, %b)
  return %n
}
