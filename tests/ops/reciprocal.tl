graph reciprocal(%x: f32[3, N]) {
  %y = reciprocal(%x)
  return %y
}
