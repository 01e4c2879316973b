// As much of libcuda as cuda.core needs in order to compile: it asks only for the version.
#include <string.h>

int cuDriverGetVersion(int *version) {
	*version = 13000;
	return 0;
}

int cuGetProcAddress_v2(const char *name, void **function) {
	*function = strcmp(name, "cuDriverGetVersion") == 0 ? cuDriverGetVersion : NULL;
	return 0;
}
