graph update_slice(%x: f32[5, N], %update: f32[2, N]) {
  %y = update_slice(%x, %update, starts=[1, 0], steps=[2, 1])
  return %y
}
