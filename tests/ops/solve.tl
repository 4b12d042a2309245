# Rounding is magnified by the condition number, so the matrices are kept far from singular.
graph solve(%a: f32[N, 3, 3], %b: f32[3, 2]) {
  %finite = nan_to_num(%a, posinf=1.0, neginf=-1.0)
  %half = multiply(%finite, 0.5)
  %size = abs(%half)
  %limit = add(%size, 0.5)
  %bounded = divide(%half, %limit)
  %cycle = constant bool[3, 3] [false, true, false, false, false, true, true, false, false]
  %regular = where(%cycle, 8, %bounded)
  %y = solve(%regular, %b)
  return %y
}
