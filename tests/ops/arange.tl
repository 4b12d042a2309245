graph arange(%start: f32[], %step: f32[]) {
  %y = arange(%start, %step, 11)
  return %y
}
