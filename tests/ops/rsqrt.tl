graph rsqrt(%x: f32[3, N]) {
  %y = rsqrt(%x)
  return %y
}
