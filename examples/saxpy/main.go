// Saxpy compiles a kernel through the cache, runs it, and checks the numbers.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/launch"
)

const source = `
extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}`

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal("saxpy: ", err)
	}
}

func run(ctx context.Context) error {
	driver, err := launch.Open()
	if err != nil {
		return err
	}
	defer driver.Close() // frees the module and the memory too
	device := driver.Devices()[0]
	saxpy, err := compile(ctx, device)
	if err != nil {
		return err
	}

	const n, threads = 1 << 20, 256
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	var x, y *launch.Memory
	for _, m := range []**launch.Memory{&x, &y} {
		if *m, err = device.Alloc(4 * n); err != nil {
			return err
		}
		if err := device.Stream().Upload(ctx, *m, launch.Bytes(values)); err != nil {
			return err
		}
	}
	shape := launch.Config{Grid: launch.Dim{X: n / threads}, Block: launch.Dim{X: threads}}
	if err := saxpy.Launch(shape, int32(n), float32(2), x, y); err != nil {
		return err
	}
	if err := device.Stream().Download(ctx, launch.Bytes(values), y); err != nil {
		return err
	}

	for i, v := range values {
		if v != float32(3*i) {
			return fmt.Errorf("element %d is %v and not %d", i, v, 3*i)
		}
	}
	fmt.Printf("correct: %d elements on %v\n", n, device)
	return nil
}

func compile(ctx context.Context, device *launch.Device) (*launch.Kernel, error) {
	cfg, err := config.Load()
	if err != nil {
		return nil, err
	}
	c, err := compiler.New(cfg)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	artifact, err := c.Compile(ctx, compiler.Request{Name: "saxpy.cu", Source: source, Arch: device.Arch})
	if err != nil {
		return nil, err
	}
	fmt.Printf("%s for %s: %s\n", artifact.Name, artifact.Arch, artifact.Origin)
	module, err := device.Load(artifact.Image)
	if err != nil {
		return nil, err
	}
	return module.Kernel("saxpy")
}
