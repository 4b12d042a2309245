graph logit(%x: f32[3, N]) {
  %y = logit(%x)
  return %y
}
