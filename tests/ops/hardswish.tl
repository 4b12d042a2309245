graph hardswish(%x: f32[3, N]) {
  %y = hardswish(%x)
  return %y
}
