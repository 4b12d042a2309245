# reference: torch.nn.functional.softsign(x)
graph softsign(%x: f32[3, N]) {
  %y = softsign(%x)
  return %y
}
