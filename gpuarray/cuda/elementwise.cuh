namespace kc {

// The first plan.tiles blocks take a tile each, and the others the edges.
template <class Op, bool Aligned, class... A> __device__ void elementwise(Plan plan, A... args) {
  auto visit = [&](long long i, auto... values) { Op::map(i, plan.n, values...); };
  if (blockIdx.x < plan.tiles) {
    long long first = plan.first(blockIdx.x);
    each(visit, first, Part<A, Aligned>(args, first)...);
  } else if (long long i = plan.edge((blockIdx.x - plan.tiles) * threads + threadIdx.x); i < plan.n) {
    visit(i, single(args, i)...);
  }
}

} // namespace kc
