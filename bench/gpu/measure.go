package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"slices"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/internal/testkit/must"
	"github.com/kernelc/kernelc/launch"
)

const saxpySource = `extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}`

func (b bench) launches(ctx context.Context) {
	const repeats = 20000
	artifact := must.Get(b.compiler.Compile(ctx, compiler.Request{Source: saxpySource, Arch: b.device.Arch}))
	saxpy := must.Get(must.Get(b.device.Load(artifact.Image)).Kernel("saxpy"))
	x, y := must.Get(b.stream.Alloc(128)), must.Get(b.stream.Alloc(128))
	shape := launch.Config{Grid: launch.Dim{X: 1}, Block: launch.Dim{X: 32}, Stream: b.stream}
	report := func(name string, work func() error) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		seconds := b.measure(ctx, repeats, work)
		runtime.ReadMemStats(&after)
		fmt.Printf("%-28s %8.2f us  %d allocations\n", name, seconds*1e6, (after.Mallocs-before.Mallocs)/(10*repeats))
	}
	report("prepared launch", must.Get(saxpy.Prepare(shape, int32(32), float32(2), x, y)).Launch)
	report("unprepared launch", func() error { return saxpy.Launch(shape, int32(32), float32(2), x, y) })

	const length = 100
	graph := must.Get(b.stream.Capture(func() (err error) {
		for range length {
			err = errors.Join(err, saxpy.Launch(shape, int32(32), float32(2), x, y))
		}
		return err
	}))
	fmt.Printf("%-28s %8.2f us\n", "launch within a graph", b.measure(ctx, repeats/length, graph.Launch)/length*1e6)
}

// allocations measures a new array and its release, with the pool and without.
func (b bench) allocations(ctx context.Context) {
	defer func() { must.Do(b.device.TrimPool()) }()
	for _, kib := range []int{4, 4 << 10, 256 << 10} {
		work := func() error { return must.Get(gpuarray.New[float32](b.engine, b.stream, kib<<10/4)).Close() }
		b.device.UsePool(true)
		pooled := b.measure(ctx, 20000, work)
		b.device.UsePool(false)
		fmt.Printf("%-28s %8.2f us  %.0f us without the pool\n", fmt.Sprintf("new array, %d KiB", kib), pooled*1e6, b.measure(ctx, 20, work)*1e6)
	}
}

func elementwise(params, body string) *gpuarray.Elementwise {
	return must.Get(gpuarray.NewElementwise(gpuarray.ElementwiseSpec{Params: params, Body: body}))
}

// shifted returns a view that begins by elements in, and has the same length for any by up to 16.
func shifted[T gpuarray.Element](a *gpuarray.Array[T], by int) *gpuarray.Array[T] {
	return must.Get(a.Slice(by, a.Len()-16+by))
}

// kernels counts the bytes read and written. A reduction's time includes bringing its result to the host.
func (b bench) kernels(ctx context.Context) {
	x, y := must.Get(gpuarray.New[float32](b.engine, b.stream, b.size/4)), must.Get(gpuarray.New[float32](b.engine, b.stream, b.size/4))
	defer x.Close()
	defer y.Close()
	p, q := must.Get(gpuarray.View[uint8](b.engine, x)), must.Get(gpuarray.View[uint8](b.engine, y))
	axpy := elementwise("float a, const float* x, float* y", "y[i] += a * x[i]")
	brighten := elementwise("const uint8_t* x, uint8_t* y", "y[i] = x[i] * 3 + 1")
	dot := must.Get(gpuarray.NewReduction[float32](gpuarray.ReductionSpec{
		Params: "const float* x, const float* y", Map: "x[i] * y[i]", Reduce: "a + b", Neutral: "0",
	}))
	must.Do(x.Arange(ctx, 0, 1e-9))

	var copyRate float64
	for _, c := range []struct {
		name   string
		passes int
		work   func() error
	}{
		{"device-to-device copy", 2, func() error { return y.CopyFrom(x) }},
		{"fill", 1, func() error { return y.Fill(ctx, 1.5) }},
		{"axpy", 3, func() error { return axpy.Run(ctx, float32(2), x, y) }},
		{"sum", 1, func() error { _, err := x.Sum(ctx); return err }},
		{"dot", 2, func() error { _, err := x.Dot(ctx, y); return err }},
		{"custom dot", 2, func() error { _, err := dot.Run(ctx, x, y); return err }},
		{"axpy, misaligned", 3, func() error { return axpy.Run(ctx, float32(2), shifted(x, 1), shifted(y, 2)) }},
		{"uint8", 2, func() error { return brighten.Run(ctx, p, q) }},
		{"uint8, misaligned", 2, func() error { return brighten.Run(ctx, shifted(p, 1), shifted(q, 6)) }},
	} {
		rate := float64(c.passes*b.size) / b.measure(ctx, 20, c.work) / 1e9
		if copyRate == 0 {
			copyRate = rate
		}
		fmt.Printf("%-28s %8.0f GB/s  %.3f of the copy\n", c.name, rate, rate/copyRate)
	}
}

// compiles measures the first run of a kernel that no cache has.
func (b bench) compiles(ctx context.Context) {
	x := must.Get(gpuarray.New[float32](b.engine, b.stream, 1))
	defer x.Close()
	seconds := b.measure(ctx, 1, func() error {
		return elementwise("const float* x, float* y", fmt.Sprintf("y[i] += %d * x[i]", rand.Int32())).Run(ctx, x, x)
	})
	fmt.Printf("%-28s %8.0f ms\n", "first run of a new kernel", seconds*1e3)
}

// pool compares with the best plain loop among several chunk sizes.
func (b bench) pool(ctx context.Context) {
	n := b.size / 4
	in, want, out := make([]float32, n), make([]float32, n), make([]float32, n)
	for i := range in {
		in[i] = float32(i % 1000)
	}
	square := elementwise("const float* x, float* y", "y[i] = x[i] * x[i] + 1")

	var plainRate float64
	for _, chunk := range []int{n / 256, n / 16, n} {
		x, y := must.Get(gpuarray.New[float32](b.engine, b.stream, chunk)), must.Get(gpuarray.New[float32](b.engine, b.stream, chunk))
		rate := float64(b.size) / 1e9 / b.measure(ctx, 1, func() (err error) {
			for at := 0; at < n && err == nil; at += chunk {
				err = errors.Join(x.Upload(ctx, in[at:at+chunk]), square.Run(ctx, x, y), y.Download(ctx, want[at:at+chunk]))
			}
			return err
		})
		must.Do(errors.Join(x.Close(), y.Close()))
		plainRate = max(plainRate, rate)
		fmt.Printf("%-28s %8.1f GB/s\n", fmt.Sprintf("plain loop, %d chunks", n/chunk), rate)
	}
	for _, workers := range []int{1, 2, 4, 8} {
		pool := must.Get(gpuarray.NewPool(b.engine, gpuarray.PoolConfig{Devices: []*launch.Device{b.device}, Workers: workers}))
		clear(out)
		rate := float64(b.size) / 1e9 / b.measure(ctx, 1, func() error {
			return gpuarray.Map(ctx, pool, gpuarray.Job[float32, float32]{In: in, Out: out,
				Run: func(ctx context.Context, c gpuarray.Chunk[float32, float32]) error {
					return square.Run(ctx, c.In, c.Out)
				}})
		})
		must.Do(pool.Close())
		if !slices.Equal(want, out) {
			log.Fatal("the pool's result differs from the plain loop's")
		}
		fmt.Printf("%-28s %8.1f GB/s  %.2f times the plain loop\n", fmt.Sprintf("pool, %d workers", workers), rate, rate/plainRate)
	}
}
