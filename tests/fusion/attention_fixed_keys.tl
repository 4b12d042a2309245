# There may be only one query, so the keys go along the vector lanes, and the scores are never stored whole.
# launches: 1
graph g(%q: f32[B, 6, N, 64], %k: f32[B, 6, 300, 64], %v: f32[B, 6, 300, 64]) {
  %o = attention(%q, %k, %v)
  return %o
}
