graph take_along_axis(%x: f32[3, 4]) {
  %i = constant i64[3, 2] [-1, 0, 2, 2, 1, -4]
  %y = take_along_axis(%x, %i)
  return %y
}
