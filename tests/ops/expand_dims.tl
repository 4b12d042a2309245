graph expand_dims(%x: f32[3, N]) {
  %y = expand_dims(%x, [0, -1])
  return %y
}
