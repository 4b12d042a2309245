graph erfc(%x: f32[3, N]) {
  %y = erfc(%x)
  return %y
}
