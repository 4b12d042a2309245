graph random_normal(%key: i32[N]) {
  %y = random_normal(%key, shape=[2, 3])
  return %y
}
