graph sliding_windows(%x: f32[3, N]) {
  %y = sliding_windows(%x, 2, stride=2, dilation=2)
  return %y
}
