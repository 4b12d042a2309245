graph sinh(%x: f32[3, N]) {
  %y = sinh(%x)
  return %y
}
