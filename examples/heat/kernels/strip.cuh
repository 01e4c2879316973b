#pragma once

// One rank's rows of a square plate, with a border of one cell all round: the
// neighbours' rows above and below, and zeros at the plate's edges.
template <class Real> struct Strip {
  Real* cells;
  int rows, columns; // without the border

  __device__ Real& at(int row, int column) const { return cells[(row + 1) * (columns + 2LL) + column + 1]; }
  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
};
