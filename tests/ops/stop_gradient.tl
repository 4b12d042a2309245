graph stop_gradient(%x: f32[3, N]) {
  %y = stop_gradient(%x)
  return %y
}
