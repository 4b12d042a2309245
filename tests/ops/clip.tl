graph clip(%x: f32[3, N], %high: f32[N]) {
  %y = clip(%x, -1, %high)
  return %y
}
