package launch_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/kernelc/kernelc/launch"
)

func Example() {
	ctx := context.Background()
	driver := must(launch.Open())
	defer driver.Close()
	device := driver.Devices()[0]

	// extern "C" __global__ void scale(int n, float a, float* x)
	module := must(device.Load(must(os.ReadFile("scale.cubin"))))
	scale := must(module.Kernel("scale"))

	values := []float32{1, 2, 3}
	x := must(device.Alloc(4 * len(values)))
	shape := launch.Config{Grid: launch.Dim{X: 1}, Block: launch.Dim{X: 32}}
	if err := errors.Join(
		device.Stream().Upload(ctx, x, launch.Bytes(values)),
		scale.Launch(shape, int32(len(values)), float32(2), x),
		device.Stream().Download(ctx, launch.Bytes(values), x),
	); err != nil {
		log.Panic(err)
	}
	fmt.Println(values)
}

func ExampleOpen() {
	driver, err := launch.Open()
	if errors.Is(err, launch.ErrNoDevice) {
		fmt.Println("running on the CPU:", err)
		return
	}
	defer must(driver, err).Close()
	fmt.Println(driver.Archs(), driver.Version())
}

func ExampleExclusive() {
	var node launch.Node // from mpi.Comm.Node
	var visible []*launch.Device
	if driver, err := launch.Open(); err == nil {
		defer driver.Close()
		visible = driver.Devices()
	}
	// Even a rank without a GPU makes the call, so that no other waits for it.
	fmt.Println(launch.Exclusive(context.Background(), node, visible))
}

func ExampleKernel_Prepare() {
	driver := must(launch.Open())
	defer driver.Close()
	device := driver.Devices()[0]
	step := must(must(device.Load(must(os.ReadFile("step.cubin")))).Kernel("step"))

	// struct Field { float* cells; int width; float dt; };
	type field struct {
		cells launch.Address
		width int32
		dt    float32
	}
	stream := must(device.NewStream())
	call := must(step.Prepare(
		launch.Config{Grid: launch.Dim{X: 4}, Block: launch.Dim{X: 256}, SharedBytes: 64 << 10, Stream: stream},
		field{must(stream.Alloc(4 * 1024)).Address(), 1024, 0.01}))
	for range 1000 {
		if err := call.Launch(); err != nil {
			log.Panic(err)
		}
	}
	fmt.Println(stream.Synchronize(context.Background()))
}

func ExampleStream_Wait() {
	driver := must(launch.Open())
	defer driver.Close()
	device := driver.Devices()[0]
	copies, compute, arrived := must(device.NewStream()), must(device.NewStream()), must(device.NewEvent())

	host, x := must(device.AllocPinned(8<<20)), must(compute.Alloc(8<<20))
	launch.Elements[float64](host)[0] = 1
	// What is queued in compute from here on sees the data. The host does not wait.
	fmt.Println(errors.Join(copies.UploadAsync(x, host), copies.Record(arrived), compute.Wait(arrived)))
}
