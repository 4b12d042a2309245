graph top_k(%x: f32[N, 5]) {
  %values, %indices = top_k(%x, 2)
  return %values, %indices
}
