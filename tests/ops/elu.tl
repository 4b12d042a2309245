graph elu(%x: f32[3, N]) {
  %y = elu(%x, alpha=0.5)
  return %y
}
