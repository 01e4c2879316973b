// Algorithms measures gpuarray's prefix sum, sorts, argmax, random numbers and strided
// copies on the first GPU, beside the same work in CuPy and PyTorch (peers.py).
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/internal/testkit/must"
	"github.com/kernelc/kernelc/launch"
)

//go:embed peers.py
var peers string

// A task is timed work, and untimed work that comes before each round of it.
type task struct {
	name          string // as in peers.py
	prepare, work func() error
}

func main() {
	edge := flag.Int("edge", 512, "the arrays hold 2 x edge^3 float32")
	python := flag.String("python", "python3", "an interpreter that has CuPy and PyTorch")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("algorithms: ")
	ctx := context.Background()

	c := must.Get(compiler.New(must.Get(config.Load())))
	defer c.Close()
	driver := must.Get(launch.Open())
	defer driver.Close()
	device := driver.Devices()[0]
	stream := must.Get(device.NewStream())

	cmd := exec.CommandContext(ctx, *python, "-c", peers, strconv.Itoa(*edge))
	cmd.Stderr = os.Stderr
	var seconds map[string]struct{ CuPy, PyTorch float64 }
	must.Do(json.Unmarshal(must.Get(cmd.Output()), &seconds))

	fmt.Printf("%v, times in ms\n%-14s %9s %9s %9s  speed against the faster\n", device, "", "kernelc", "CuPy", "PyTorch")
	for _, t := range tasks(ctx, gpuarray.NewEngine(c), stream, *edge) {
		own, peer := measure(ctx, stream, t), seconds[t.name]
		fmt.Printf("%-14s %9.3f %9.3f %9.3f  %.2f\n", t.name, own*1e3, peer.CuPy*1e3, peer.PyTorch*1e3, min(peer.CuPy, peer.PyTorch)/own)
	}
}

func tasks(ctx context.Context, e *gpuarray.Engine, s *launch.Stream, edge int) []task {
	n := 2 * edge * edge * edge
	x, y, order := must.Get(gpuarray.New[float32](e, s, n)), must.Get(gpuarray.New[float32](e, s, n)), must.Get(gpuarray.New[int64](e, s, n))
	face := gpuarray.Box{Shape: []int{2 * edge, edge, edge}, Start: []int{0, 0, 1}, Size: []int{2 * edge, edge, 1}}
	packed := must.Get(y.Slice(0, 2*edge*edge))
	must.Do(x.FillNormal(ctx, gpuarray.Random{}))

	nothing, shuffle := func() error { return nil }, func() error { return y.CopyFrom(x) }
	return []task{
		{"copy", nothing, shuffle},
		{"prefix sum", nothing, func() error { return y.CumSum(ctx, x) }},
		{"sort", shuffle, func() error { return y.Sort(ctx) }},
		{"argsort", shuffle, func() error {
			must.Do(order.Arange(ctx, 0, 1))
			return gpuarray.SortByKey(ctx, y, order)
		}},
		{"argmax", nothing, func() error { _, err := x.ArgMax(ctx); return err }},
		{"uniform", nothing, func() error { return y.FillUniform(ctx, gpuarray.Random{}) }},
		{"normal", nothing, func() error { return y.FillNormal(ctx, gpuarray.Random{}) }},
		{"pack a face", nothing, func() error { return packed.CopyBox(ctx, gpuarray.Box{}, x, face) }},
	}
}

// measure returns the seconds from a call until the stream is idle: the median of 15 rounds.
func measure(ctx context.Context, s *launch.Stream, t task) float64 {
	var rounds []float64
	for range 1 + 15 {
		must.Do(t.prepare())
		must.Do(s.Synchronize(ctx))
		start := time.Now()
		must.Do(t.work())
		must.Do(s.Synchronize(ctx))
		rounds = append(rounds, time.Since(start).Seconds())
	}
	rounds = rounds[1:] // the first compiles and warms up
	slices.Sort(rounds)
	return rounds[len(rounds)/2]
}
