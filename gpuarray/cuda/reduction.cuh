// There are no atomics: the order of the operations depends only on the plan and
// the grid, so that equal calls give equal bits.
namespace kc {

// Reduces the values of the block's first count threads.
template <class Op, class R> __device__ void reduce_block(R mine, int count, R* result) {
  __shared__ R all[threads];
  int t = threadIdx.x;
  all[t] = mine;
#pragma unroll 1
  for (int step = threads / 2; step > 0; step /= 2) {
    __syncthreads();
    if (t < step && t + step < count) all[t] = mine = Op::reduce(mine, all[t + step]);
  }
  if (t == 0) *result = mine;
}

template <class Op, bool Aligned, class R, class... A> __device__ void reduction(Plan plan, R* partials, A... args) {
  const R neutral = Op::neutral(plan.n, args...);
  R total = neutral, recent;
  auto visit = [&](long long i, auto... values) { recent = Op::reduce(recent, Op::map(i, plan.n, values...)); };
  // Summing each tile by itself first keeps rounding errors small.
#pragma unroll 1
  for (long long tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    long long first = plan.first(tile);
    recent = neutral;
    each(visit, first, Part<A, Aligned>(args, first)...);
    total = Op::reduce(total, recent);
  }
  recent = neutral;
#pragma unroll 1
  for (long long e = blockIdx.x * threads + threadIdx.x, i; (i = plan.edge(e)) < plan.n; e += gridDim.x * threads)
    visit(i, single(args, i)...);
  reduce_block<Op>(Op::reduce(total, recent), threads, partials + blockIdx.x);
}

// One block reduces the partial results.
template <class Op, class R> __device__ void finish(const R* partials, int count, R* result) {
  R mine = partials[threadIdx.x < count ? threadIdx.x : 0];
#pragma unroll 4
  for (int k = threadIdx.x + threads; k < count; k += threads) mine = Op::reduce(mine, partials[k]);
  reduce_block<Op>(mine, count, result);
}

} // namespace kc
