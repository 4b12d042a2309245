tenlift 1
graph sample(%x: f32[N, 4], %"count:0": i64[] = K) {
  hint N = 8
  check K <= N, "too many rows"
  check 1 <= N, "line 11, column 12: max"
  %head: f32[min(N, K), 4] = slice(%x, axis=0, stop=K)
  %bias = constant f16[4] [0.5, -1.0, 2.0, 0.0]
  %0: f32[4] = astype(%bias, dtype=f32)
  %shifted: f32[min(N, K), 4] = add(%head, %0)
  %weight = constant f32[4, 20] from "model.tl.safetensors" "weight"
  %product: f32[min(N, K), 20] = matmul(%shifted, %weight)
  %values: f32[min(N, K), 2], %indices: i64[min(N, K), 2] = top_k(%product, k=2, axis=1)
  %halved: f32[N, 4], %steps: i64[] = while (%v = %x, %i = i64(0)) {
    %top: f32[] = max(%v, axis=[0, 1])
    %more: bool[] = greater(%top, 1.0)
    return %more
  } do {
    %half: f32[N, 4] = multiply(%v, 0.5)
    %next: i64[] = add(%i, 1)
    return %half, %next
  }
  %moved: bool[] = greater(%steps, 0)
  %chosen: f32[N, 4] = if %moved {
    return %halved
  } else {
    %zero: f32[N, 4] = full(shape=[N, 4], fill_value=0.0)
    return %zero
  }
  %same: f32[N, 4] = custom_vjp(%chosen) (%a: f32[N, 4]) {
    return %a
  } rule (%a.1: f32[N, 4], %r: f32[N, 4], %c: f32[N, 4]) {
    %l: f32[N, 4] = clip(%c, -1.0, 1.0)
    return %l
  }
  %negated: f32[N, 4] = host negate(%same) -> f32[N, 4]
  return %values, %indices, "last one" = %negated
}
