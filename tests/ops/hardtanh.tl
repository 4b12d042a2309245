graph hardtanh(%x: f32[3, N]) {
  %y = hardtanh(%x)
  return %y
}
