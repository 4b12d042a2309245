# reference: tuple(torch.nonzero_static(x > 1, size=60, fill_value=0).T)
graph nonzero(%x: f32[3, N]) {
  %large = greater(%x, 1)
  %rows, %columns = nonzero(%large, size=60)
  return %rows, %columns
}
