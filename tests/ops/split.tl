graph split(%x: f32[3, N]) {
  %first, %rest = split(%x, [1, 2])
  return %first, %rest
}
