graph exp2(%x: f32[3, N]) {
  %y = exp2(%x)
  return %y
}
