graph asin(%x: f32[3, N]) {
  %y = asin(%x)
  return %y
}
