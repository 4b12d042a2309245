graph leaky_relu(%x: f32[3, N]) {
  %y = leaky_relu(%x)
  return %y
}
