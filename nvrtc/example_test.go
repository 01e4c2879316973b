package nvrtc_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/nvrtc"
)

func ExampleLibrary_Compile() {
	toolchain, err := nvrtc.Find("", os.Environ())
	if err != nil {
		log.Fatal(err)
	}
	lib, err := toolchain.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	output, err := lib.Compile(context.Background(), cuda.Job{
		Source: []byte(`template <class T> __global__ void clear(T* p) { p[threadIdx.x] = 0; }`),
		Names:  []string{"clear<float>"},
		Archs:  []string{"sm_90"},
		Format: cuda.Cubin,
	}, nvrtc.Alone)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(lib.Version, output.Symbols["clear<float>"], len(output.Image))
}

func ExampleLibrary_Link() {
	ctx := context.Background()
	toolchain, err := nvrtc.Find("", os.Environ())
	if err != nil {
		log.Fatal(err)
	}
	lib, err := toolchain.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	link := nvrtc.LinkJob{Arch: "sm_90", Format: cuda.Cubin}
	for _, source := range []string{
		`__device__ float op(float); __global__ void apply(float* p) { *p = op(*p); }`,
		`__device__ float op(float x) { return 2 * x; }`,
	} {
		unit, err := lib.Compile(ctx, cuda.Job{Source: []byte(source), Archs: []string{link.Arch}, Format: cuda.LTOIR}, nvrtc.Alone)
		if err != nil {
			log.Fatal(err)
		}
		link.Units = append(link.Units, unit.Image)
	}
	output, err := lib.Link(ctx, link)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(output.Image))
}
