# reference: torch.complex(x, y).real
graph real(%x: f32[3, N], %y: f32[N]) {
  %c = complex(%x, %y)
  %z = real(%c)
  return %z
}
