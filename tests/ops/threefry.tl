graph threefry(%key: i32[3, 1], %counter: i32[N]) {
  %y = threefry(%key, %counter)
  return %y
}
