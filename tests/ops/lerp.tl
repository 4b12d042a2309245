graph lerp(%x: f32[3, N], %end: f32[N], %weight: f32[3, 1]) {
  %y = lerp(%x, %end, %weight)
  return %y
}
