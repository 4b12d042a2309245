# reference: torch.erfinv(x / (1 + x.abs()))
graph erfinv(%x: f32[3, N]) {
  %t = softsign(%x)
  %y = erfinv(%t)
  return %y
}
