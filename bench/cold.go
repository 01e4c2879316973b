package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/compiler"
)

func coldCompile(ctx context.Context, l *lab) {
	file, dir, serial := l.testdata("saxpy.cu"), l.path("cache"), 0
	miss := func(dir string) time.Duration {
		serial++ // renames the kernel, since a define that is not used would hit by the second key
		_, elapsed := l.compile(ctx, dir, compiler.Compiled, file, "-D", "saxpy=saxpy"+strconv.Itoa(serial))
		return elapsed
	}
	miss(dir)
	medians := race(l.rounds(11),
		func() time.Duration { return miss(dir) },
		func() time.Duration { return miss(l.path("cache")) },
		l.plainNVCC(ctx, file))
	l.add(row{"Cold through nvcc, toolchain known", "plain nvcc", medians[0], medians[2], atMost(1.1)},
		row{"First compile on a machine", "plain nvcc", medians[1], medians[2], target{factor: 1.1, slack: 500 * time.Millisecond}})
}

// variants writes a manifest of n variants of a small kernel, and returns it with
// the shell words that make nvcc compile the variant $v.
func (l *lab) variants(n int) (manifest string, values []string, nvcc string) {
	for i := range n {
		values = append(values, strconv.Itoa(i+2))
	}
	manifest = l.path("variants.yaml")
	text := fmt.Sprintf("arch: [%s]\nkernels:\n  - file: scale.cu\n    defines: {FACTOR: [%s]}\n", arch, strings.Join(values, ", "))
	writeFile(manifest, text)
	writeFile(l.scratch+"/scale.cu", smallSource)
	return manifest, values, "nvcc -cubin -arch=" + arch + " scale.cu -DFACTOR=$v -o $$-$v.cubin"
}

func cubVariants(ctx context.Context, l *lab) {
	base := l.request("reduce_cub.cu")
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

	c := must(compiler.New(compiler.Config{CacheDir: l.path("cache"), Env: l.env, Jobs: 1}))
	defer c.Close()
	variant := func(next func() compiler.Request) trial {
		return repeated(1, func() { hit(ctx, c, next(), compiler.Compiled)() })
	}
	first := variant(byName)()
	second := variant(byName)()
	medians := race(l.rounds(5), variant(byName), variant(byText), l.plainNVCC(ctx, l.testdata("reduce_cub.cu")))
	l.add(row{"First CUB variant with NVRTC (one sample)", "plain nvcc", first, medians[2], target{}},
		row{"Second CUB variant (one sample)", "plain nvcc", second, medians[2], timesAsFast(5)},
		row{"Later CUB variants, by template name", "plain nvcc", medians[0], medians[2], timesAsFast(5)},
		row{"Later CUB variants, by text after the includes", "plain nvcc", medians[1], medians[2], timesAsFast(5)})
}
