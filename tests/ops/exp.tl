graph exp(%x: f32[3, N]) {
  %y = exp(%x)
  return %y
}
