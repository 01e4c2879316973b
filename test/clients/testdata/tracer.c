// A library that a user preloads to see the PTX of each compile.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int nvrtcGetPTX(void *program, char *ptx) {
	int (*real)(void *, char *) = dlsym(RTLD_NEXT, "nvrtcGetPTX");
	int status = real(program, ptx);
	printf("traced: %s\n", ptx);
	return status;
}
