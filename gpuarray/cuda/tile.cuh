// How generated kernels move arrays. A block handles a tile, in which each thread
// has `unroll` packs of `width` elements; a pack of the widest type is 16 bytes.
// The few elements before the first tile and after the last go one by one.
namespace kc {

struct Plan {
  long long n, head, tiles;
  // The index of the e-th element that is in no tile.
  __device__ long long edge(long long e) const { return e < head ? e : e + tiles * (threads * unroll * width); }
  // The index of this thread's first element in a tile.
  __device__ long long first(long long tile) const { return head + (tile * (threads * unroll) + threadIdx.x) * width; }
};

// An array that is only used as x[i], and what stands for it in the user's code.
// The tiles are laid so that the packs of the leading array are always aligned.
template <class T, bool Lead = false> struct Streamed { T* data; };
template <class T> struct Element {
  T& value;
  __device__ T& operator[](long long) const { return value; }
  template <class Other> void operator[](Other) const = delete; // not the kernel's own i
};

template <int Bytes> struct Word;
template <> struct Word<1> { using Type = unsigned char; };
template <> struct Word<2> { using Type = unsigned short; };
template <> struct Word<4> { using Type = unsigned; };
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<16> { using Type = uint4; };

// The 16 bytes at any address, out of the two aligned words that hold them.
__device__ inline uint4 straddle(const void* address) {
  unsigned offset = (unsigned long long)address & 15, bits = offset * 8;
  const uint4* aligned = (const uint4*)((const char*)address - offset);
  uint4 p = aligned[0], q = aligned[1];
  if (offset & 8) p = {p.z, p.w, q.x, q.y}, q = {q.z, q.w};
  if (offset & 4) p = {p.y, p.z, p.w, q.x}, q = {q.y};
  return {__funnelshift_r(p.x, p.y, bits), __funnelshift_r(p.y, p.z, bits), __funnelshift_r(p.z, p.w, bits), __funnelshift_r(p.w, q.x, bits)};
}

// A thread's part of one argument. Any but a streamed array is passed through.
template <class T, bool Aligned> struct Part {
  T argument;
  __device__ Part(T argument, long long) : argument(argument) {}
  __device__ T at(int, int) { return argument; }
  __device__ void store() {}
};

template <class T, bool Lead, bool Aligned> struct Part<Streamed<const T, Lead>, Aligned> {
  using Pack = typename Word<sizeof(T) * width>::Type;
  T values[unroll][width];

  __device__ Part(Streamed<const T, Lead> array, long long first) {
#pragma unroll
    for (int u = 0; u < unroll; u++) {
      const T* from = array.data + first + u * (threads * width);
      if constexpr (Aligned || Lead) {
        Pack pack = *(const Pack*)from;
        memcpy(values[u], &pack, sizeof pack);
      } else if constexpr (sizeof(Pack) == 16) {
        Pack pack = straddle(from);
        memcpy(values[u], &pack, sizeof pack);
      } else {
#pragma unroll
        for (int k = 0; k < width; k++) values[u][k] = from[k];
      }
    }
  }
  __device__ Element<const T> at(int u, int k) { return {values[u][k]}; }
  __device__ void store() {}
};

// An output is loaded too. The compiler drops the load if nothing depends on it.
template <class T, bool Lead, bool Aligned> struct Part<Streamed<T, Lead>, Aligned> : Part<Streamed<const T, Lead>, Aligned> {
  using Pack = typename Word<sizeof(T) * width>::Type;
  T* data;

  __device__ Part(Streamed<T, Lead> array, long long first)
      : Part<Streamed<const T, Lead>, Aligned>({array.data}, first), data(array.data + first) {}
  __device__ Element<T> at(int u, int k) { return {this->values[u][k]}; }
  __device__ void store() {
#pragma unroll
    for (int u = 0; u < unroll; u++) {
      T* to = data + u * (threads * width);
      Pack pack;
      memcpy(&pack, this->values[u], sizeof pack);
      if constexpr (Aligned || Lead) {
        *(Pack*)to = pack;
      } else if ((unsigned long long)data % sizeof(Pack) == 0) {
        __stwb((Pack*)to, pack); // a plain store would be merged with those below
      } else {
#pragma unroll
        for (int k = 0; k < width; k++) to[k] = this->values[u][k];
      }
    }
  }
};

// One argument for an element that is in no tile.
template <class T> __device__ T single(T argument, long long) { return argument; }
template <class T, bool Lead> __device__ Element<T> single(Streamed<T, Lead> array, long long i) { return {array.data[i]}; }

// An input is read beforehand, as in a tile, since it may be an output too.
template <class T> struct Copy {
  T value;
  __device__ operator Element<const T>() const { return {value}; }
};
template <class T, bool Lead> __device__ Copy<T> single(Streamed<const T, Lead> array, long long i) { return {array.data[i]}; }

// Calls visit(i, arguments...) for this thread's elements of a tile.
template <class Visit, class... P> __device__ __forceinline__ void each(Visit visit, long long first, P... parts) {
#pragma unroll
  for (int u = 0; u < unroll; u++)
#pragma unroll
    for (int k = 0; k < width; k++) visit(first + (u * threads * width + k), parts.at(u, k)...);
  (parts.store(), ...);
}

} // namespace kc
