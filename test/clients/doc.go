// Package clients tests `kernelc run` with other people's kind of program: a C
// client of NVRTC, whose every answer is compared with the real library's, and the
// real CuPy, cuda.core and PyCUDA. None of it needs a GPU.
package clients
