package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/compiler"
)

// A family is a kernel whose variants differ in the define FACTOR.
type family struct {
	name, source string
	include      string
}

const smallSource = `extern "C" __global__ void scale(int n, float* x) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i] *= FACTOR;
}
`

// fromTestdata makes a family of a kernel by putting FACTOR into one of its expressions.
func (l *lab) fromTestdata(name, file, expression, with string) family {
	text := string(must(os.ReadFile(l.testdata(file))))
	if !strings.Contains(text, expression) {
		check(fmt.Errorf("%s no longer has %q", file, expression))
	}
	return family{name: name, source: strings.Replace(text, expression, with, 1)}
}

// A batch is some files in a directory, each of which is compiled with some values of FACTOR.
type batch struct {
	dir, include string
	files        []string
	values       int
	// used counts the values that have been compiled, so that each trial gets new ones.
	used int
}

func (l *lab) newBatch(include string, values int, sources ...string) *batch {
	dir := l.path("batch")
	b := &batch{dir: dir, include: cmp.Or(include, dir), values: values}
	if l.quick {
		b.values, sources = min(values, 3), sources[:min(len(sources), 3)]
	}
	check(os.Mkdir(b.dir, 0o755))
	for i, source := range sources {
		b.files = append(b.files, fmt.Sprintf("%s/%d.cu", b.dir, i))
		writeFile(b.files[i], source)
	}
	return b
}

func (b *batch) size() int { return len(b.files) * b.values }

func (b *batch) nextValues() (values []string) {
	for range b.values {
		b.used++
		values = append(values, strconv.Itoa(b.used+1))
	}
	return values
}

// warm is the trial of `kernelc warm` with NVRTC, after the words of prefix.
func (l *lab) warm(ctx context.Context, b *batch, cacheDir func() string, prefix ...string) trial {
	return func() time.Duration {
		text := fmt.Appendf(nil, "arch: [%s]\nkernels:\n", arch)
		for _, file := range b.files {
			text = fmt.Appendf(text, "  - {file: %q, include: [%q], defines: {FACTOR: [%s]}}\n", file, b.include, strings.Join(b.nextValues(), ", "))
		}
		manifest := b.dir + "/kernels.yaml"
		check(os.WriteFile(manifest, text, 0o644))
		return l.warmIn(ctx, cacheDir(), b.size(), slices.Concat(prefix, []string{l.kernelc, "warm", "--json", "--backend", "nvrtc", manifest})...)
	}
}

// xargs is the trial of nvcc, so many at a time.
func (l *lab) xargs(ctx context.Context, b *batch, cores int, prefix ...string) trial {
	return func() time.Duration {
		var lines strings.Builder
		for _, file := range b.files {
			for _, value := range b.nextValues() {
				fmt.Fprintf(&lines, "%q -DFACTOR=%s -o %q\n", file, value, b.dir+"/"+value+".cubin")
			}
		}
		cmd := l.command(ctx, nil, slices.Concat(prefix, []string{"xargs", "-L1", "-P", strconv.Itoa(cores), l.nvcc, "-cubin", "-arch=" + arch, "-I", b.include})...)
		cmd.Stdin = strings.NewReader(lines.String())
		_, elapsed, err := timed(cmd)
		check(err)
		return elapsed
	}
}

func (l *lab) emptyCache() string { return l.path("cache") }

// The batches grow with the machine. On sixteen cores they have 256, 128 and 32 kernels.
func perCore(n int) int { return n * runtime.NumCPU() }

const underXargs = "nvcc under `xargs -P`"

func smallVariants(ctx context.Context, l *lab) {
	b := l.newBatch("", perCore(16), smallSource)
	// Only the first run in a cache takes the digest of NVRTC's library, which is 100 MB.
	dir := l.emptyCache()
	again := l.warm(ctx, b, func() string { return dir })
	again()
	medians := race(l.longRounds(), again, l.warm(ctx, b, l.emptyCache), l.xargs(ctx, b, runtime.NumCPU()))
	l.add(row{fmt.Sprintf("%d small variants, with the toolchain known", b.size()), underXargs, medians[0], medians[2], timesAsFast(7)},
		row{"The same from an empty cache", underXargs, medians[1], medians[2], timesAsFast(7)})
}

func (l *lab) cub() family {
	return l.fromTestdata("CUB", "reduce_cub.cu", "sum += x[i]", "sum += FACTOR * x[i]")
}

func cubBatches(ctx context.Context, l *lab) { l.heavyVariants(ctx, l.cub()) }

// cuteSource is a kernel whose last lines instantiate more or fewer of CuTe's templates.
const cuteSource = `#include <cute/tensor.hpp>
extern "C" __global__ void scale(int rows, int cols, float* data) {
    using namespace cute;
    auto matrix = make_tensor(make_gmem_ptr(data), make_shape(rows, cols), make_stride(cols, _1{}));
    %s *= FACTOR;
}
`

func (l *lab) cutlass() string { return filepath.Join(l.root, ".tools/cutlass/include") }

func cuteBatches(ctx context.Context, l *lab) {
	l.heavyVariants(ctx, family{"CuTe tensor", fmt.Sprintf(cuteSource, "matrix(blockIdx.x, threadIdx.x)"), l.cutlass()})
}

func tileBatches(ctx context.Context, l *lab) {
	const element = "local_tile(matrix, Shape<_8, _32>{}, make_coord(blockIdx.x, blockIdx.y))(threadIdx.y, threadIdx.x)"
	l.heavyVariants(ctx, family{"CuTe tile", fmt.Sprintf(cuteSource, element), l.cutlass()})
}

func transposeBatches(ctx context.Context, l *lab) {
	f := l.fromTestdata("CuTe transpose", "transpose_cute.cu", "make_gmem_ptr(in)", "make_gmem_ptr(in + FACTOR)")
	f.include = l.cutlass()
	l.heavyVariants(ctx, f)
}

func (l *lab) heavyVariants(ctx context.Context, f family) {
	b := l.newBatch(f.include, perCore(8), f.source)
	dir := l.emptyCache()
	used := func() string { return dir }
	memory := peakOfWorkers(l.warm(ctx, b, used))
	l.sections = append(l.sections, fmt.Sprintf("\nThe workers on %s held %s GiB together at their peak (the sum of their PSS).\n", f.name, figure(float64(memory)/(1<<30))))

	medians := race(l.longRounds(), l.warm(ctx, b, l.emptyCache), l.warm(ctx, b, used), l.xargs(ctx, b, runtime.NumCPU()))
	l.add(row{fmt.Sprintf("%d %s variants by define, from an empty cache", b.size(), f.name), underXargs, medians[0], medians[2], timesAsFast(3)},
		row{"The same with new values, in a new process", underXargs, medians[1], medians[2], timesAsFast(5)})

	one := func() time.Duration {
		b.used++
		_, elapsed := l.compile(ctx, dir, compiler.Compiled, b.files[0], "--backend", "nvrtc", "-I", b.include, "-D", fmt.Sprint("FACTOR=", b.used+1))
		return elapsed
	}
	medians = race(l.rounds(5), one, l.plainNVCC(ctx, b.files[0], "-I", b.include, "-DFACTOR=1"))
	l.add(row{fmt.Sprintf("One new %s variant through `kernelc compile`", f.name), "plain nvcc", medians[0], medians[1], timesAsFast(5)})
}

// unrelatedKernels is the worst case: each has heavy headers, and no two begin alike.
func unrelatedKernels(ctx context.Context, l *lab) {
	f := l.cub()
	var sources []string
	for i := range perCore(2) {
		sources = append(sources, fmt.Sprintf("#define KERNEL_%d\n%s", i, f.source))
	}
	b := l.newBatch("", 1, sources...)
	medians := race(l.longRounds(), l.warm(ctx, b, l.emptyCache), l.xargs(ctx, b, runtime.NumCPU()))
	l.add(row{fmt.Sprintf("%d CUB kernels that share no header prefix", b.size()), underXargs, medians[0], medians[1], timesAsFast(0.9)})
}

func onTwoCores(ctx context.Context, l *lab) {
	b := l.newBatch("", 16, l.cub().source)
	pin := []string{"taskset", "-c", "0,1"}
	medians := race(l.longRounds(), l.warm(ctx, b, l.emptyCache, pin...), l.xargs(ctx, b, 2, pin...))
	l.add(row{fmt.Sprintf("%d CUB variants by define on two cores, from an empty cache", b.size()), underXargs, medians[0], medians[1], timesAsFast(2)})
}
