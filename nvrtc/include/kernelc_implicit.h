// What nvcc supplies with no #include, through cuda_runtime.h and the C library.
// Here and in the headers below, each macro, enum and typedef has a line of its own and
// needs no other, so that implicit.go can supply it alone.
#pragma once
#include "limits.h"
#include "math.h"
#include "stdio.h"
#include "stdlib.h"
#include "time.h"

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned char u_char;
typedef unsigned short u_short;
typedef unsigned int u_int;
typedef unsigned long u_long;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char u_int8_t;
typedef unsigned short u_int16_t;
typedef unsigned int u_int32_t;
typedef unsigned long long u_int64_t;
typedef long ssize_t;
typedef long off_t;
