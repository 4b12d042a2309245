graph atan(%x: f32[3, N]) {
  %y = atan(%x)
  return %y
}
