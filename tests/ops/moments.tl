graph moments(%x: f32[2, 3, N]) {
  %mean, %variance = moments(%x, [0, 2])
  return %mean, %variance
}
