graph trunc_divide(%x1: f32[3, N], %x2: f32[N]) {
  %y = trunc_divide(%x1, %x2)
  return %y
}
