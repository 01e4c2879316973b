package nvcc_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/nvcc"
)

func Example() {
	ctx, env := context.Background(), os.Environ()
	path, err := nvcc.Find("", env)
	if err != nil {
		log.Fatal(err)
	}
	toolchain, err := nvcc.Identify(ctx, path, env, nil)
	if err != nil {
		log.Fatal(err)
	}
	out, err := toolchain.Compile(ctx, env, cuda.Job{
		Name:   "fill.cu",
		Source: []byte(`template <class T> __global__ void fill(T *x, T v) { x[threadIdx.x] = v; }`),
		Names:  []string{"fill<float>"},
		Archs:  []string{"sm_90"},
		Format: cuda.Cubin,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(toolchain.Version, out.Symbols["fill<float>"], len(out.Image))
}

// A remembered Toolchain that is Scripted must be checked before it is trusted.
func ExampleResolve() {
	var remembered nvcc.Toolchain // from an earlier Identify
	now, err := nvcc.Resolve(context.Background(), remembered.Path, os.Environ(), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("unchanged:", now.Fingerprint == remembered.Fingerprint)
}
