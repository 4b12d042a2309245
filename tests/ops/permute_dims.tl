graph permute_dims(%x: f32[2, 3, N]) {
  %y = permute_dims(%x, [2, 0, 1])
  return %y
}
