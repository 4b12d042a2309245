graph isfinite(%x: f32[3, N]) {
  %y = isfinite(%x)
  return %y
}
