package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/compiler"
)

// A library is a kernel on somebody else's headers. Its body may use the macro SCALE.
type library struct {
	name, tool, include, headers, body string
}

func libraries() []library {
	return []library{
		{"Boost.MPL", "boost", "include", "boost/mpl/vector.hpp boost/mpl/at.hpp",
			"*x = SCALE * sizeof(boost::mpl::at_c<boost::mpl::vector<int, double>, 1>::type);"},
		{"Boost.TypeTraits", "boost", "include", "boost/type_traits.hpp", "*x = SCALE * boost::is_integral<int>::value;"},
		{"Boost.Math", "boost", "include", "boost/math/special_functions/gamma.hpp", "*x = SCALE * sizeof(boost::math::policies::policy<>);"},
		{"Eigen", "eigen", "include/eigen3", "Eigen/Dense", "*x = SCALE * Eigen::Map<Eigen::Matrix3f>(x).determinant();"},
		{"CUTLASS", "cutlass", "include", "cute/tensor.hpp cutlass/gemm/device/gemm.h",
			"cute::make_tensor(x, cute::make_shape(4, 8))(threadIdx.x, 1) = SCALE;"},
		{"Thrust", "", "", "thrust/sort.h thrust/execution_policy.h", "thrust::sort(thrust::seq, x, x + SCALE);"},
	}
}

// A project is a source on a library, and a header of its own that the trials edit.
type project struct {
	*lab
	source, header, cache string
	include               []string
	scale, comments       int
}

func (l *lab) newProject(lib library) *project {
	dir := l.path("project")
	p := &project{lab: l, source: dir + "/k.cu", header: dir + "/own.h", cache: l.path("cache"), scale: 8}
	if lib.tool != "" {
		include := filepath.Join(l.root, ".tools", lib.tool, lib.include)
		if _, err := os.Stat(include); err != nil {
			check(fmt.Errorf("%s is missing; run scripts/tools.sh bench", lib.name))
		}
		p.include = []string{"-I", include}
	}
	var text strings.Builder
	for header := range strings.FieldsSeq(lib.headers) {
		fmt.Fprintf(&text, "#include <%s>\n", header)
	}
	fmt.Fprintf(&text, "#include \"own.h\"\nextern \"C\" __global__ void k(float *x) { x += offset(); %s }\n", lib.body)
	check(os.Mkdir(dir, 0o755))
	writeFile(p.source, text.String())
	p.edit()
	return p
}

// edit writes the header. Each comment moves the code below it.
func (p *project) edit() {
	text := fmt.Sprintf("%s#define SCALE %d\n__device__ inline int offset() { return blockIdx.x; }\n", strings.Repeat("// a comment\n", p.comments), p.scale)
	writeFile(p.header, text)
}

// cost runs a command, and returns its time and all that it printed.
func (l *lab) cost(ctx context.Context, env []string, argv ...string) (time.Duration, string) {
	cmd, start := l.command(ctx, env, argv...), time.Now()
	output, err := cmd.CombinedOutput()
	switch {
	case err != nil:
		check(fmt.Errorf("%s: %w\n%s", cmd, err, output))
	case l.cpu:
		return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), string(output)
	}
	return time.Since(start), string(output)
}

// served times kernelc with an nvcc, and fails unless its log says what is wanted of the work.
func (p *project) served(ctx context.Context, nvcc string, did func(log string) bool) time.Duration {
	env := []string{"KERNELC_CACHE_DIR=" + p.cache, "KERNELC_NVCC=" + nvcc, "KERNELC_LOG=info"}
	argv := slices.Concat([]string{p.kernelc, "compile", "--arch", arch, "-o", outputFile, p.source}, p.include)
	elapsed, log := p.cost(ctx, env, argv...)
	if !did(log) {
		check(fmt.Errorf("%s was served in another way than expected:\n%s", p.source, log))
	}
	return elapsed
}

func compiled(log string) bool     { return strings.Contains(log, string(compiler.Compiled)) }
func preprocessed(log string) bool { return strings.Contains(log, "by its preprocessed text") }
func hitAtOnce(log string) bool    { return !compiled(log) && !preprocessed(log) }

// afterEdit is the trial of a compile after one of the header's numbers has grown. The next call must hit.
func (p *project) afterEdit(ctx context.Context, number *int, nvcc string, did func(string) bool) trial {
	return func() time.Duration {
		*number++
		p.edit()
		elapsed := p.served(ctx, nvcc, did)
		p.served(ctx, nvcc, hitAtOnce)
		return elapsed
	}
}

// renamed is a trial after the source has got a name that the cache has never seen.
func (p *project) renamed(then trial) trial {
	return func() time.Duration {
		was := p.source
		p.source = fmt.Sprintf("%s/k%d.cu", filepath.Dir(was), p.scale)
		check(os.Rename(was, p.source))
		return then()
	}
}

func libraryMisses(ctx context.Context, l *lab) {
	wrapper := l.path("nvcc")
	check(os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\nexec %q \"$@\"\n", l.nvcc), 0o755))
	chosen := slices.DeleteFunc(libraries(), func(lib library) bool { return l.library != "" && lib.name != l.library })
	if len(chosen) == 0 {
		check(fmt.Errorf("there is no library %q", l.library))
	}
	for _, lib := range chosen {
		p, novel, behind, commented := l.newProject(lib), l.newProject(lib), l.newProject(lib), l.newProject(lib)
		novel.cache, behind.cache, commented.cache = p.cache, p.cache, p.cache
		plain := func() time.Duration {
			elapsed, _ := l.cost(ctx, nil, append([]string{l.nvcc}, nvccArgs(p.source, p.include...)...)...)
			return elapsed
		}
		for _, nvcc := range []string{l.nvcc, wrapper} { // so that the toolchain is known
			l.cost(ctx, []string{"KERNELC_CACHE_DIR=" + p.cache, "KERNELC_NVCC=" + nvcc}, l.kernelc, "nvcc", "--version")
		}
		behind.scale, commented.scale = 1000, 1 // so that none finds the entry of another
		commented.afterEdit(ctx, &commented.comments, l.nvcc, compiled)()
		rounds := l.rounds(max(*longRounds, int(10*time.Second/plain()))) // the short compiles are the noisy ones
		medians := raceInPairs(rounds, p.afterEdit(ctx, &p.scale, l.nvcc, compiled), novel.renamed(novel.afterEdit(ctx, &novel.scale, wrapper, compiled)),
			behind.afterEdit(ctx, &behind.scale, wrapper, compiled), commented.afterEdit(ctx, &commented.comments, l.nvcc, preprocessed), plain)
		const slack = 100 * time.Millisecond
		wrapped := target{factor: 1.35, slack: slack}
		l.add(row{"A miss on " + lib.name, "plain nvcc", medians[0], medians[4], target{factor: 1.1, slack: slack}},
			row{"A new source behind a wrapper", "plain nvcc", medians[1], medians[4], wrapped},
			row{"An edited source behind a wrapper", "plain nvcc", medians[2], medians[4], wrapped},
			row{"An edit to a comment", "plain nvcc", medians[3], medians[4], atMost(0.45)})
	}
}
