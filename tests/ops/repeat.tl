graph repeat(%x: f32[3, N]) {
  %y = repeat(%x, 2, axis=0)
  return %y
}
