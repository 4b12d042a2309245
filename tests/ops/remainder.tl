graph remainder(%x1: f32[3, N], %x2: f32[N]) {
  %y = remainder(%x1, %x2)
  return %y
}
