package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/compiler"
)

func coldCompile(ctx context.Context, l *lab) error {
	file, dir, serial := l.testdata("saxpy.cu"), l.path("cache"), 0
	miss := func(dir string) (time.Duration, error) {
		serial++ // renames the kernel, since a define that is not used would hit by the second key
		_, elapsed, err := l.compile(ctx, dir, compiler.Compiled, file, "-D", "saxpy=saxpy"+strconv.Itoa(serial))
		return elapsed, err
	}
	if _, err := miss(dir); err != nil {
		return err
	}
	medians, err := race(l.rounds(11),
		func() (time.Duration, error) { return miss(dir) },
		func() (time.Duration, error) { return miss(l.path("cache")) },
		l.plainNVCC(ctx, file))
	if err != nil {
		return err
	}
	l.add(row{"Cold through nvcc, toolchain known", "plain nvcc", medians[0], medians[2], atMost(1.1)},
		row{"First compile on a machine", "plain nvcc", medians[1], medians[2], target{factor: 1.1, slack: 500 * time.Millisecond}})
	return nil
}

// variants writes a manifest of n variants of a small kernel, and returns it with
// the shell words that make nvcc compile the variant $v.
func (l *lab) variants(n int) (manifest string, values []string, nvcc string, err error) {
	for i := range n {
		values = append(values, strconv.Itoa(i+2))
	}
	manifest = l.path("variants.yaml")
	text := fmt.Sprintf("arch: [%s]\nkernels:\n  - file: scale.cu\n    defines: {FACTOR: [%s]}\n", arch, strings.Join(values, ", "))
	if err = os.WriteFile(manifest, []byte(text), 0o644); err == nil {
		err = os.WriteFile(l.scratch+"/scale.cu", []byte(smallSource), 0o644)
	}
	return manifest, values, "nvcc -cubin -arch=" + arch + " scale.cu -DFACTOR=$v -o $$-$v.cubin", err
}

func cubVariants(ctx context.Context, l *lab) error {
	base, err := l.request("reduce_cub.cu")
	if err != nil {
		return err
	}
	// Each variant instantiates one kernel, as nvcc's does.
	base.Source, _, _ = strings.Cut(base.Source, "template __global__")
	base.Backend = compiler.NVRTC
	warps := 0
	byName := func() compiler.Request {
		r := base
		warps++
		r.Names = []string{fmt.Sprintf("reduce_sum<float, %d>", 32*warps)}
		return r
	}
	byText := func() compiler.Request {
		r := base
		warps++
		r.Source += fmt.Sprintf("template __global__ void reduce_sum<float, %d>(int, const float*, float*);\n", 32*warps)
		return r
	}

	c, err := compiler.New(compiler.Config{CacheDir: l.path("cache"), Env: l.env, Jobs: 1})
	if err != nil {
		return err
	}
	defer c.Close()
	variant := func(next func() compiler.Request) trial {
		return repeated(1, func() error { return hit(ctx, c, next(), compiler.Compiled)() })
	}
	first, err := variant(byName)()
	if err != nil {
		return err
	}
	second, err := variant(byName)()
	if err != nil {
		return err
	}
	medians, err := race(l.rounds(5), variant(byName), variant(byText), l.plainNVCC(ctx, l.testdata("reduce_cub.cu")))
	if err != nil {
		return err
	}
	l.add(row{"First CUB variant with NVRTC (one sample)", "plain nvcc", first, medians[2], target{}},
		row{"Second CUB variant (one sample)", "plain nvcc", second, medians[2], timesAsFast(5)},
		row{"Later CUB variants, by template name", "plain nvcc", medians[0], medians[2], timesAsFast(5)},
		row{"Later CUB variants, by text after the includes", "plain nvcc", medians[1], medians[2], timesAsFast(5)})
	return nil
}
