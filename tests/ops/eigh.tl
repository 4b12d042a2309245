# The values are kept apart, and the phases of the vectors, which are free, are left out.
graph eigh(%a: f32[N, 3, 3]) {
  %finite = nan_to_num(%a, posinf=1.0, neginf=-1.0)
  %half = multiply(%finite, 0.5)
  %size = abs(%half)
  %limit = add(%size, 0.5)
  %bounded = divide(%half, %limit)
  %steps = constant i32[3, 3] [9, 2, 3, 2, 0, 2, 3, 2, -7]
  %regular = add(%bounded, %steps)
  %values, %vectors = eigh(%regular)
  %y = abs(%vectors)
  return %values, %y
}
