graph attention_scores(%q: f32[2, N, 3], %k: f32[2, 5, 3]) {
  %y = attention_scores(%q, %k, cap=2.0)
  return %y
}
