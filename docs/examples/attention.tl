# Masked attention over 12 heads. The batch size B and the sequence length S are bound at each call.
graph attention(%q: f32[B, 12, S, 64], %k: f32[B, 12, S, 64], %v: f32[B, 12, S, 64], %keep: bool[S, S]) {
  %scores = matmul(%q, %k, transpose_b=true)
  %scaled = mul(%scores, 0.125)
  %masked = where(%keep, %scaled, -inf)
  %weights = softmax(%masked, axis=-1)
  %mixed = matmul(%weights, %v)
  return %mixed
}
