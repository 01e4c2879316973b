#include "strip.cuh"

// Heats the plate unevenly, so that no mistake can hide behind a symmetry.
template <class Real> __global__ void ignite(Strip<Real> strip, int firstRow) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (strip.has(row, column)) strip.at(row, column) = ((firstRow + row) / 5 * 7 + column / 9 * 3) % 11 * Real(10);
}
