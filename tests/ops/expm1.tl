graph expm1(%x: f32[3, N]) {
  %y = expm1(%x)
  return %y
}
