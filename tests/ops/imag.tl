# reference: torch.complex(x, y).imag
graph imag(%x: f32[3, N], %y: f32[N]) {
  %c = complex(%x, %y)
  %z = imag(%c)
  return %z
}
