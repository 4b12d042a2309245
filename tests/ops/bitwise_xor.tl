graph bitwise_xor(%x1: i32[3, N], %x2: i32[N]) {
  %y = bitwise_xor(%x1, %x2)
  return %y
}
