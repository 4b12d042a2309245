graph attention_with_logsumexp(%q: f32[4, 3], %k: f32[N, 3], %v: f32[N, 2], %mask: f32[N]) {
  %output, %logsumexp = attention_with_logsumexp(%q, %k, %v, %mask, scale=0.5)
  return %output, %logsumexp
}
