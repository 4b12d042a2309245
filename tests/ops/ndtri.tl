# reference: torch.special.ndtri(torch.sigmoid(x))
graph ndtri(%x: f32[3, N]) {
  %p = sigmoid(%x)
  %y = ndtri(%p)
  return %y
}
