// Complex numbers laid out as Go's. <cuda/std/complex> would take seconds to compile.
template <class T> struct alignas(2 * sizeof(T)) complex {
  T re, im;

  complex() = default;
  __device__ complex(T re, T im = 0) : re(re), im(im) {}
  template <class U> __device__ explicit complex(complex<U> z) : re(z.re), im(z.im) {}
  __device__ T real() const { return re; }
  __device__ T imag() const { return im; }

  friend __device__ T norm(complex z) { return z.re * z.re + z.im * z.im; }
  friend __device__ T abs(complex z) { return hypot(z.re, z.im); }
  friend __device__ complex conj(complex z) { return {z.re, -z.im}; }
  friend __device__ complex operator-(complex z) { return {-z.re, -z.im}; }
  friend __device__ bool operator==(complex a, complex b) { return a.re == b.re && a.im == b.im; }
  friend __device__ bool operator!=(complex a, complex b) { return !(a == b); }
  friend __device__ complex operator+(complex a, complex b) { return {a.re + b.re, a.im + b.im}; }
  friend __device__ complex operator-(complex a, complex b) { return {a.re - b.re, a.im - b.im}; }
  friend __device__ complex operator*(complex a, complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
  friend __device__ complex operator/(complex a, complex b) {
    T scale = fmax(fabs(b.re), fabs(b.im)); // so that the norm neither overflows nor vanishes
    b = {b.re / scale, b.im / scale};
    a = complex(a.re / scale, a.im / scale) * conj(b);
    return {a.re / norm(b), a.im / norm(b)};
  }
  __device__ complex& operator+=(complex z) { return *this = *this + z; }
  __device__ complex& operator-=(complex z) { return *this = *this - z; }
  __device__ complex& operator*=(complex z) { return *this = *this * z; }
  __device__ complex& operator/=(complex z) { return *this = *this / z; }
};
