graph full(%x: f32[3, N]) {
  %y = full([2, N], 1.5)
  return %y
}
