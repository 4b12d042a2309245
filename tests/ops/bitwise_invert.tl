graph bitwise_invert(%x: i32[3, N]) {
  %y = bitwise_invert(%x)
  return %y
}
