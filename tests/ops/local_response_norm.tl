graph local_response_norm(%x: f32[2, 4, N]) {
  %y = local_response_norm(%x, 3, alpha=0.5)
  return %y
}
