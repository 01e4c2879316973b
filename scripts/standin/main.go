// Command standin builds the stand-in for libnvrtc, as the archives and the wheel carry it.
//
//	go run ./scripts/standin PREFIX GOARCH CC [OPTION...]
//
// It writes one file into PREFIX/lib/kernelc, where PREFIX/bin/kernelc finds it.
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"

	"github.com/kernelc/kernelc/internal/app/standin"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: standin PREFIX GOARCH CC [OPTION...]")
	}
	dir := filepath.Join(os.Args[1], "lib", "kernelc")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		log.Fatal(err)
	}
	if err := standin.Build(context.Background(), filepath.Join(dir, standin.FileName(os.Args[2])), os.Args[3:]...); err != nil {
		log.Fatal(err)
	}
}
