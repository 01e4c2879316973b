package badger_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kernelc/kernelc/cache/badger"
	"github.com/kernelc/kernelc/compiler"
)

// A program keeps its kernels in a database of its own, behind the directories.
func ExampleOpen() {
	store, err := badger.Open(badger.Config{Dir: "/var/cache/solver", MaxSize: 5 << 30})
	if err != nil {
		log.Fatal(err)
	}
	c, err := compiler.New(compiler.Config{Tiers: []compiler.Tier{{Name: "badger", Store: store}}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close() // and the store with it

	art, err := c.Compile(context.Background(), compiler.Request{
		Source: `extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }`,
		Arch:   "sm_90",
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(art.Origin) // "compiled", and later "local", or "badger" once the directory has lost it
}
