graph trunc(%x: f32[3, N]) {
  %y = trunc(%x)
  return %y
}
