graph dft_parts(%real: f32[N, 6], %imag: f32[N, 6]) {
  %y = dft_parts(%real, %imag)
  return %y
}
