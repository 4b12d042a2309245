graph vecdot(%x: f32[3, N], %other: f32[N]) {
  %y = vecdot(%x, %other)
  return %y
}
