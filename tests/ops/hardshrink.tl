graph hardshrink(%x: f32[3, N]) {
  %y = hardshrink(%x)
  return %y
}
