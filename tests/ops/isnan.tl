graph isnan(%x: f32[3, N]) {
  %y = isnan(%x)
  return %y
}
