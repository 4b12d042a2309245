graph atanh(%x: f32[3, N]) {
  %y = atanh(%x)
  return %y
}
