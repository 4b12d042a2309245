graph silu(%x: f32[3, N]) {
  %y = silu(%x)
  return %y
}
