graph sign(%x: f32[3, N]) {
  %y = sign(%x)
  return %y
}
