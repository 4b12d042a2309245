# The values are kept apart, and the phases of the vectors, which are free, are left out.
graph svd(%a: f32[N, 3, 3]) {
  %finite = nan_to_num(%a, posinf=1.0, neginf=-1.0)
  %half = multiply(%finite, 0.5)
  %size = abs(%half)
  %limit = add(%size, 0.5)
  %bounded = divide(%half, %limit)
  %steps = constant i32[3, 3] [19, 4, 3, 5, -2, 2, 3, 4, -9]
  %regular = add(%bounded, %steps)
  %values, %u, %vh = svd(%regular)
  %y = matmul(%u, %vh)
  return %values, %y
}
