graph negative(%x: f32[3, N]) {
  %y = negative(%x)
  return %y
}
