graph cos(%x: f32[3, N]) {
  %y = cos(%x)
  return %y
}
