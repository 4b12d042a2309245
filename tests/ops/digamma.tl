graph digamma(%x: f32[3, N]) {
  %y = digamma(%x)
  return %y
}
