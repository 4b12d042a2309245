graph banded_attention(%q: f32[2, 4, N, 3], %k: f32[2, 2, 5, 3], %v: f32[2, 2, 5, 6], %last: i32[2, 1]) {
  %y, %total = banded_attention(%q, %k, %v, first=-2, last=%last, count=4, cap=3.0)
  return %y, %total
}
