graph sort(%x: f32[3, N]) {
  %y = sort(%x, axis=0)
  return %y
}
