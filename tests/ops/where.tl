graph where(%x: f32[3, N], %other: f32[N]) {
  %keep = constant bool[3, 1] [true, false, true]
  %y = where(%keep, %x, %other)
  return %y
}
