graph attention_gradient(%g: f32[4, N, 2], %q: f32[4, N, 3], %k: f32[2, 5, 3], %v: f32[2, 5, 2], %y: f32[4, N, 2], %total: f32[4, N]) {
  %of_q, %of_k, %of_v = attention_gradient(%g, %q, %k, %v, %y, %total, last=0)
  return %of_q, %of_k, %of_v
}
