graph softshrink(%x: f32[3, N]) {
  %y = softshrink(%x)
  return %y
}
