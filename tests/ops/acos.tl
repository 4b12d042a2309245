graph acos(%x: f32[3, N]) {
  %y = acos(%x)
  return %y
}
