graph max_pool(%x: f32[2, 3, N, 6]) {
  %y = max_pool(%x, [3, 3], stride=2, padding=1)
  return %y
}
