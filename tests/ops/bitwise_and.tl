graph bitwise_and(%x1: i32[3, N], %x2: i32[N]) {
  %y = bitwise_and(%x1, %x2)
  return %y
}
