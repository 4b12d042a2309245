graph attention(%q: f32[2, 4, N, 3], %k: f32[2, 2, 5, 3], %v: f32[2, 2, 5, 6]) {
  %y = attention(%q, %k, %v, causal=true)
  return %y
}
