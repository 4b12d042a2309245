graph det(%a: f32[N, 3, 3]) {
  %y = det(%a)
  return %y
}
