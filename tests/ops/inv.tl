# An inverse magnifies rounding by the condition number, so the matrices are kept far from singular.
graph inv(%a: f32[N, 3, 3]) {
  %cycle = constant bool[3, 3] [false, true, false, false, false, true, true, false, false]
  %b = where(%cycle, 8, %a)
  %y = inv(%b)
  return %y
}
