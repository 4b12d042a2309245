graph argsort(%x: f32[3, N]) {
  %y = argsort(%x, descending=true)
  return %y
}
