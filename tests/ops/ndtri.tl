# reference: torch.special.ndtri(x.abs() / (1 + x.abs()))
graph ndtri(%x: f32[3, N]) {
  %signed = softsign(%x)
  %p = abs(%signed)
  %y = ndtri(%p)
  return %y
}
