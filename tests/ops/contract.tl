graph contract(%a: f32[2, N, 3, 4], %b: f32[4, 2, 5, 3]) {
  %y = contract(%a, %b, [0, 1, 2, 3], [3, 0, 4, 2], [0, 4, 1])
  return %y
}
