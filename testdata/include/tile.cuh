#pragma once

// A square tile of a row-major matrix, in shared memory.
template <typename T, int Size>
struct Tile {
    T cell[Size][Size];

    // Each thread of a Size x Size block loads one cell; those outside the matrix are zero.
    __device__ void load(const T* matrix, int rows, int cols, int row, int col) {
        cell[threadIdx.y][threadIdx.x] = row < rows && col < cols ? matrix[(long long)row * cols + col] : T(0);
    }
};
