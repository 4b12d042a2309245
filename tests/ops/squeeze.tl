graph squeeze(%x: f32[3, 1, N]) {
  %y = squeeze(%x, 1)
  return %y
}
