graph fmod(%x1: f32[3, N], %x2: f32[N]) {
  %y = fmod(%x1, %x2)
  return %y
}
