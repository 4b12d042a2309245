graph masked_matmul(%a: f32[2, N, 3], %b: f32[5, 3], %mask: bool[N, 5]) {
  %pairs = masked_matmul(%a, %b, %mask, masks="result")
  %y = masked_matmul(%pairs, %b, %mask)
  return %pairs, %y
}
