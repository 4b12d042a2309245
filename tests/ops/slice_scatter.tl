graph slice_scatter(%x: f32[3, N], %update: f32[3, 1]) {
  %y = slice_scatter(%x, %update, axis=1, start=-2)
  return %y
}
