graph linear_recurrence(%a: f32[N, 4], %b: f32[N, 4]) {
  %y = linear_recurrence(%a, %b)
  return %y
}
