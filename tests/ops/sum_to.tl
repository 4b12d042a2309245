graph sum_to(%x: f32[2, 3, N]) {
  %y = sum_to(%x, [3, 1])
  return %y
}
