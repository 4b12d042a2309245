# reference: torch.complex(x, -y)
graph conj(%x: f32[3, N], %y: f32[N]) {
  %c = complex(%x, %y)
  %z = conj(%c)
  return %z
}
