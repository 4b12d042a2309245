graph bitwise_or(%x1: i32[3, N], %x2: i32[N]) {
  %y = bitwise_or(%x1, %x2)
  return %y
}
