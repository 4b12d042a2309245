graph einsum(%a: f32[2, N, 3], %b: f32[3, 4], %c: f32[4, 5]) {
  %y = einsum(%a, %b, %c, equation="...ij,jk,kl->...i")
  return %y
}
