graph bitwise_right_shift(%x1: i32[3, N], %x2: i32[N]) {
  %y = bitwise_right_shift(%x1, %x2)
  return %y
}
