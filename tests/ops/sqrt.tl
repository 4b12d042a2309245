graph sqrt(%x: f32[3, N]) {
  %y = sqrt(%x)
  return %y
}
