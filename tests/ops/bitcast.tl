graph bitcast(%x: f32[3, N]) {
  %y = bitcast(%x, i32)
  return %y
}
