# Rounding is relative to the greatest element, so all are kept below 1.
graph dft(%x: f32[N, 6]) {
  %finite = nan_to_num(%x, posinf=1.0, neginf=-1.0)
  %half = multiply(%finite, 0.5)
  %size = abs(%half)
  %limit = add(%size, 0.5)
  %bounded = divide(%half, %limit)
  %y = dft(%bounded, onesided=true)
  return %y
}
