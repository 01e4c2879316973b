// Gpu measures launches, allocations, generated kernels and gpuarray.Pool on the
// first GPU. scripts/gpu/bench.sh runs it beside the same work in C (launch.cu),
// CuPy and PyTorch (peer.py).
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/internal/testkit/must"
	"github.com/kernelc/kernelc/launch"
)

// A bench is what every measurement needs.
type bench struct {
	compiler *compiler.Compiler
	engine   *gpuarray.Engine
	device   *launch.Device
	stream   *launch.Stream
	size     int // bytes in each array
}

func main() {
	mib := flag.Int("mib", 1024, "size of each array in MiB")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("gpu: ")

	c := must.Get(compiler.New(must.Get(config.Load())))
	defer c.Close()
	driver := must.Get(launch.Open())
	defer driver.Close()
	device := driver.Devices()[0]
	b := bench{c, gpuarray.NewEngine(c), device, must.Get(device.NewStream()), *mib << 20}
	fmt.Printf("%v, driver for CUDA %d\n", device, driver.Version())

	parts := map[string]func(context.Context){"launch": b.launches, "alloc": b.allocations, "kernels": b.kernels, "compile": b.compiles, "pool": b.pool}
	for _, name := range []string{"launch", "alloc", "kernels", "compile", "pool"} {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), name) {
			parts[name](context.Background())
		}
	}
}

// measure returns the seconds that work takes by the wall clock: the median of 9
// rounds, each of which repeats it and then waits for the stream.
func (b bench) measure(ctx context.Context, repeats int, work func() error) float64 {
	var rounds []float64
	for range 1 + 9 {
		start := time.Now()
		for range repeats {
			must.Do(work())
		}
		must.Do(b.stream.Synchronize(ctx))
		rounds = append(rounds, time.Since(start).Seconds()/float64(repeats))
	}
	rounds = rounds[1:] // the first compiles and warms up
	slices.Sort(rounds)
	return rounds[len(rounds)/2]
}
