graph strided_slice(%x: f32[3, N]) {
  %y = strided_slice(%x, starts=[2, 0], shape=[2, N], steps=[-2, 1])
  return %y
}
