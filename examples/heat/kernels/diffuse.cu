#include "strip.cuh"

// One explicit step of the heat equation, in blocks of Tile by Tile threads.
template <class Real, int Tile> __global__ void __launch_bounds__(Tile * Tile) diffuse(Strip<Real> next, Strip<Real> now, Real alpha) {
  int row = blockIdx.y * Tile + threadIdx.y, column = blockIdx.x * Tile + threadIdx.x;
  if (!now.has(row, column)) return;
  Real around = now.at(row - 1, column) + now.at(row + 1, column) + now.at(row, column - 1) + now.at(row, column + 1);
  next.at(row, column) = now.at(row, column) + alpha * (around - 4 * now.at(row, column));
}
