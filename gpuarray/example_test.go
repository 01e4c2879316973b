package gpuarray_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/launch"
)

func Example() {
	ctx := context.Background()
	c := must(compiler.New(compiler.Config{}))
	defer c.Close()
	driver := must(launch.Open())
	defer driver.Close()
	engine := gpuarray.NewEngine(c)
	defer engine.Close()

	x := must(gpuarray.FromSlice(ctx, engine, driver.Devices()[0].Stream(), []float32{1, 2, 3}))
	scale := must(gpuarray.NewElementwise(gpuarray.ElementwiseSpec{Params: "float a, float* x", Body: "x[i] *= a"}))
	if err := scale.Run(ctx, float32(2), x); err != nil {
		log.Panic(err)
	}
	fmt.Println(x.Sum(ctx))
}

func ExampleNewReduction() {
	var pixels *gpuarray.Array[uint8]
	count := must(gpuarray.NewReduction[int64](gpuarray.ReductionSpec{
		Params: "const uint8_t* x, uint8_t limit", Map: "x[i] > limit", Reduce: "a + b", Neutral: "0",
	}))
	fmt.Println(count.Run(context.Background(), pixels, uint8(200)))
}

func ExampleRequests() {
	// Handed to compiler.Collective, these are compiled once for the whole job.
	for _, request := range must(gpuarray.Requests[float32]("sm_90", gpuarray.OpFill, gpuarray.OpSum)) {
		fmt.Println(request.Name, request.Arch, request.Backend)
	}
	// Output:
	// fill_float32.cu sm_90 nvrtc
	// sum_float32.cu sm_90 nvrtc
}

func ExampleMap() {
	var (
		engine *gpuarray.Engine
		driver *launch.Driver
		data   []float32
	)
	root := must(gpuarray.NewElementwise(gpuarray.ElementwiseSpec{Params: "const float* x, float* y", Body: "y[i] = sqrtf(x[i])"}))
	pool := must(gpuarray.NewPool(engine, gpuarray.PoolConfig{Devices: driver.Devices()}))
	defer pool.Close()
	fmt.Println(gpuarray.Map(context.Background(), pool, gpuarray.Job[float32, float32]{
		In: data, Out: data,
		Run: func(ctx context.Context, c gpuarray.Chunk[float32, float32]) error { return root.Run(ctx, c.In, c.Out) },
	}))
}
