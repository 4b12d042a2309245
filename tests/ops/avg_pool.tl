graph avg_pool(%x: f32[3, N]) {
  %y = avg_pool(%x, 3, stride=2, padding=1, ceil_mode=true, count_include_pad=false)
  return %y
}
