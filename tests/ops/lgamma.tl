graph lgamma(%x: f32[3, N]) {
  %y = lgamma(%x)
  return %y
}
