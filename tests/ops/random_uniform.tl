graph random_uniform(%key: i32[N]) {
  %y = random_uniform(%key, shape=[2, 3])
  return %y
}
