package tune_test

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/tune"
)

func TestMain(m *testing.M) {
	compiler.OfferWorker()
	m.Run()
}

// The stand-in runs this for every variant. Only the shape tells it which one it is: a
// block of 64 + V threads takes (V - 3)² + 1 microseconds, is wrong for V=7, and traps for V=8.
const emulated = `extern "C" __global__ void add(float* x, float* y) {
  int i = threadIdx.x, t = blockDim.x - 64;
  if (i == 0) __nanosleep(t >= 7 ? 1 : 1000 * ((t - 3) * (t - 3) + 1));
  if (t == 8) __trap();
  if (i < 64) y[i] += x[i] + (t == 7), x[i] = -1;
}`

// A program is a user of package tune. Another one in the same directory is its next run.
type program struct {
	t        testing.TB
	dir      string
	fake     *fakecuda.Driver
	device   *launch.Device
	compiler *compiler.Compiler
	x, y     *launch.Memory
}

func newProgram(t testing.TB) *program {
	dir := t.TempDir()
	writeSources(t, dir)
	return start(t, dir)
}

func writeSources(t testing.TB, dir string) {
	testenv.WriteFile(t, filepath.Join(dir, "add.cu"), "#include \"all.h\"\n#if V == 5\n#include \"five.h\"\n#endif\n"+emulated)
	testenv.WriteFile(t, filepath.Join(dir, "all.h"), "")
	testenv.WriteFile(t, filepath.Join(dir, "five.h"), "")
}

func start(t testing.TB, dir string) *program {
	fake := fakecuda.New(t, fakecuda.Config{ExactClock: true})
	fake.Emulate(t, emulated, "add")
	return startOn(t, dir, fake)
}

func startOn(t testing.TB, dir string, fake *fakecuda.Driver) *program {
	p := &program{t: t, dir: dir, fake: fake}
	p.device, p.compiler = p.fake.Open(t).Devices()[0], p.newCompiler()
	p.x, p.y = p.buffer(1), p.buffer(2)
	return p
}

func (p *program) newCompiler() *compiler.Compiler {
	c, err := compiler.New(compiler.Config{CacheDir: filepath.Join(p.dir, "cache"), NVRTC: testenv.NVRTC(p.t)})
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = c.Close() })
	return c
}

func all(value float32) []byte { return launch.Bytes(slices.Repeat([]float32{value}, 64)) }

func (p *program) buffer(value float32) *launch.Memory {
	m, err := p.device.Alloc(4 * 64)
	require.NoError(p.t, err)
	require.NoError(p.t, m.Stream().Upload(p.t.Context(), m, all(value)))
	return m
}

func (p *program) space(values ...int) tune.Space {
	s := tune.Space{
		Request: compiler.Request{File: filepath.Join(p.dir, "add.cu"), Backend: compiler.NVRTC},
		Kernels: []string{"add"}, Defines: map[string][]string{}, Where: []string{"V <= N"},
	}
	for _, value := range values {
		s.Defines["V"] = append(s.Defines["V"], strconv.Itoa(value))
	}
	return s
}

func (p *program) tuner(values ...int) *tune.Tuner {
	tuner, err := tune.New(p.compiler, p.device, p.space(values...))
	require.NoError(p.t, err)
	return tuner
}

// bench counts the launches of each V.
func (p *program) bench(n int) (tune.Bench, map[int]int) {
	launches := map[int]int{}
	return tune.Bench{
		Problem: tune.Problem{"N": n},
		Shape: func(v tune.Variant) launch.Config {
			return launch.Config{Grid: launch.Dim{X: 1}, Block: launch.Dim{X: 64 + v.Int("V")}}
		},
		Launch: func(c tune.Candidate) error {
			launches[c.Config.Block.X-64]++
			return c.Kernel.Launch(c.Config, p.x, p.y)
		},
		Inputs: []launch.Buffer{p.x}, Outputs: []tune.Output{{Buffer: p.y, Type: "float32"}},
		ReferenceFunc: func(ctx context.Context) error { return p.y.Stream().Upload(ctx, p.y, all(3)) },
		Timeout:       time.Minute,
	}, launches
}

func (p *program) search(tuner *tune.Tuner, n int) *tune.Choice {
	bench, _ := p.bench(n)
	choice, err := tuner.Search(p.t.Context(), bench)
	require.NoError(p.t, err)
	return choice
}

func TestTheFastestRightVariantWinsAndTheBuffersAreLeftAsTheyWere(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	before := p.fake.Counts(t)
	bench, launches := p.bench(100)
	rejected := map[int]string{}
	bench.Progress = func(trial tune.Trial) { rejected[trial.Variant.Int("V")] = trial.Rejected }
	choice, err := p.tuner(1, 3, 4, 7).Search(t.Context(), bench)
	require.NoError(t, err)

	assert.Equal(t, "add V=3", choice.Variant.String())
	assert.InDelta(t, time.Microsecond, choice.Time, 1)
	assert.True(t, choice.Searched)
	assert.Equal(t, map[int]string{1: "", 3: "", 4: "", 7: "wrong: output 0: element 0 is 4 and should be 3"}, rejected)
	assert.Equal(t, 1, launches[7])
	assert.Greater(t, launches[3], launches[4]+25, "the winner has had its turns in the final round")
	for buffer, want := range map[*launch.Memory]float32{p.x: 1, p.y: 2} {
		got := make([]byte, buffer.Size())
		require.NoError(t, buffer.Stream().Download(t.Context(), got, buffer))
		assert.Equal(t, all(want), got)
	}
	after := p.fake.Counts(t)
	after.Launches = 0
	assert.Equal(t, before, after, "the search has freed all that it took")
}

func TestALaterRunGetsTheNearestChoiceThatWhereAllows(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	_, err := p.tuner(1, 2, 3).Best(t.Context(), tune.Problem{"N": 4})
	require.ErrorIs(t, err, tune.ErrNotTuned)
	for _, n := range []int{1, 3, 2048} {
		p.search(p.tuner(1, 2, 3), n)
	}

	p = start(t, p.dir)
	tuner := p.tuner(3, 2, 1)
	for asked, want := range map[int]struct{ tuned, t int }{1: {1, 1}, 2: {1, 1}, 3: {3, 3}, 50: {3, 3}, 200: {2048, 3}} {
		for range 2 {
			choice, err := tuner.Best(t.Context(), tune.Problem{"N": asked})
			require.NoError(t, err)
			assert.Equal(t, want.t, choice.Variant.Int("V"), asked)
			assert.Equal(t, tune.Problem{"N": want.tuned}, choice.Problem)
			assert.Equal(t, asked != want.tuned, choice.Nearest)
			assert.Equal(t, "add", choice.Symbol)
			assert.NotEmpty(t, choice.Artifact.Image)
		}
	}
	assert.False(t, p.search(p.tuner(1, 2, 3), 3).Searched)
	assert.Zero(t, p.compiler.Stats().Compiled)
	assert.Zero(t, p.fake.Counts(t).Launches)
}

func TestAChoiceEndsWithAnyFileThatAnyVariantRead(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	tuner := p.tuner(3, 5)
	for i, name := range []string{"add.cu", "all.h", "five.h"} {
		p.search(tuner, 9)
		_, err := tuner.Best(t.Context(), tune.Problem{"N": 9})
		require.NoError(t, err)
		text, err := os.ReadFile(filepath.Join(p.dir, name))
		require.NoError(t, err)
		testenv.WriteFile(t, filepath.Join(p.dir, name), string(text)+"\n__device__ int more"+strconv.Itoa(i)+";\n")
		_, err = tuner.Best(t.Context(), tune.Problem{"N": 9})
		require.ErrorIs(t, err, tune.ErrNotTuned, name)
	}
	bench, launches := p.bench(9)
	_, err := tuner.Search(t.Context(), bench)
	require.NoError(t, err)
	assert.NotZero(t, launches[5], "its code has changed")
}

func TestAVariantThatFaultsIsPassedOverInTheNextRun(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	bench, _ := p.bench(9)
	_, err := p.tuner(2, 8).Search(t.Context(), bench)
	require.ErrorIs(t, err, tune.ErrDeviceLost)
	assert.ErrorContains(t, err, "add V=8: faulted")

	p = start(t, p.dir)
	bench, launches := p.bench(9)
	choice, err := p.tuner(2, 8).Search(t.Context(), bench)
	require.NoError(t, err)
	assert.Equal(t, 2, choice.Variant.Int("V"))
	assert.Zero(t, launches[8])
}

func TestASearchWithoutAWinnerDoesNotOutliveTheProgramsMistake(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	for want, spoil := range map[string]func(*tune.Bench){
		"2 does not fit": func(b *tune.Bench) {
			b.Launch = func(c tune.Candidate) error { return c.Kernel.Launch(c.Config, p.x) }
		},
		"2 wrong": func(b *tune.Bench) {
			b.ReferenceFunc = func(ctx context.Context) error { return p.y.Stream().Upload(ctx, p.y, all(9)) }
		},
	} {
		bench, _ := p.bench(len(want))
		spoil(&bench)
		_, err := p.tuner(2, 3).Search(t.Context(), bench)
		require.ErrorIs(t, err, tune.ErrNoWinner)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, 3, p.search(p.tuner(2, 3), len(want)).Variant.Int("V"))
	}
}

func TestAReferenceWithoutAFiniteNumberIsRefused(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	bench, _ := p.bench(9)
	bench.ReferenceFunc = func(ctx context.Context) error { return p.y.Stream().Upload(ctx, p.y, all(float32(math.NaN()))) }
	_, err := p.tuner(3).Search(t.Context(), bench)
	assert.ErrorContains(t, err, "only NaN or infinity in output 0")
}

func TestAVariantThatMetAFullGPUIsTriedOnceMore(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	search := func(n int, full bool) (winner int, searched bool) {
		bench, _ := p.bench(n)
		queue := bench.Launch
		bench.Launch = func(c tune.Candidate) error {
			if full && c.Config.Block.X == 64+3 {
				return launch.ErrOutOfMemory
			}
			return queue(c)
		}
		choice, err := p.tuner(2, 3).Search(t.Context(), bench)
		require.NoError(t, err)
		return choice.Variant.Int("V"), choice.Searched
	}
	for _, run := range []struct {
		n, winner      int
		full, searched bool
	}{{8, 2, true, true}, {8, 3, false, true}, {8, 3, false, false}, {9, 2, true, true}, {9, 2, true, true}, {9, 2, true, false}} {
		winner, searched := search(run.n, run.full)
		assert.Equal(t, run.winner, winner, run)
		assert.Equal(t, run.searched, searched, run)
	}
}

func TestACancelledSearchKeepsWhatItMeasured(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	bench, first := p.bench(9)
	bench.Progress = func(tune.Trial) {
		if len(first) == 3 {
			cancel()
		}
	}
	_, err := p.tuner(0, 1, 2, 3, 4, 6).Search(ctx, bench)
	require.ErrorIs(t, err, context.Canceled)
	require.Len(t, first, 3)

	bench, second := p.bench(9)
	_, err = p.tuner(0, 1, 2, 3, 4, 6).Search(t.Context(), bench)
	require.NoError(t, err)
	for _, slow := range []int{0, 1, 2, 4, 6} {
		assert.NotEqual(t, first[slow] > 0, second[slow] > 0, "V=%d is measured in exactly one run", slow)
	}
}

func TestTwoSearchesOnOneGPUNeverMeasureAtOnce(t *testing.T) {
	t.Parallel()
	first := newProgram(t)
	var measuring atomic.Int32
	var wg sync.WaitGroup
	for i, p := range []*program{first, start(t, first.dir)} {
		bench, _ := p.bench(10 + i)
		queue := bench.Launch
		bench.Launch = func(c tune.Candidate) error {
			assert.EqualValues(t, 1, measuring.Add(1))
			defer measuring.Add(-1)
			time.Sleep(3 * time.Millisecond)
			return queue(c)
		}
		tuner := p.tuner(2, 3, 4)
		wg.Go(func() {
			_, err := tuner.Search(t.Context(), bench)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
}

func TestProgramsThatBeginTheSameSearchMakeItOnce(t *testing.T) {
	t.Parallel()
	first := newProgram(t)
	var searches atomic.Int32
	var wg sync.WaitGroup
	for _, p := range []*program{first, start(t, first.dir)} {
		bench, _ := p.bench(9)
		tuner := p.tuner(2, 3)
		wg.Go(func() {
			if choice, err := tuner.Search(t.Context(), bench); assert.NoError(t, err) && choice.Searched {
				searches.Add(1)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, searches.Load())
}

func TestMistakesAreErrorsBeforeAnythingCompiles(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	for want, spoil := range map[string]func(*tune.Space, *tune.Bench){
		"has no name":            func(s *tune.Space, _ *tune.Bench) { s.Kernels = nil },
		"U has no values":        func(s *tune.Space, _ *tune.Bench) { s.Defines["U"] = nil },
		"V is defined twice":     func(s *tune.Space, _ *tune.Bench) { s.Request.Defines = []string{"V=1"} },
		"only cubins":            func(s *tune.Space, _ *tune.Bench) { s.Request.Emit = compiler.PTX },
		"unknown name M":         func(s *tune.Space, _ *tune.Bench) { s.Where = []string{"M > 1"} },
		"holds for no variant":   func(_ *tune.Space, b *tune.Bench) { b.Problem["N"] = 0 },
		"cannot be negative":     func(_ *tune.Space, b *tune.Bench) { b.Problem["N"] = -1 },
		"both a size":            func(_ *tune.Space, b *tune.Bench) { b.Problem["V"] = 1 },
		"needs Shape and Launch": func(_ *tune.Space, b *tune.Bench) { b.Launch = nil },
		"needs an output":        func(_ *tune.Space, b *tune.Bench) { b.Outputs = nil },
		"either Reference":       func(_ *tune.Space, b *tune.Bench) { b.ReferenceFunc = nil },
		"the reference sets W": func(_ *tune.Space, b *tune.Bench) {
			b.ReferenceFunc, b.Reference = nil, &tune.Variant{Defines: map[string]string{"W": "1"}}
		},
		"output 0: set its Type":      func(_ *tune.Space, b *tune.Bench) { b.Outputs[0].Type = "" },
		"input 0: it is nil":          func(_ *tune.Space, b *tune.Bench) { b.Inputs[0] = nil },
		"its tolerance cannot be neg": func(_ *tune.Space, b *tune.Bench) { b.Outputs[0].Tolerance = &tune.Tolerance{Relative: -1} },
	} {
		space := p.space(1, 2)
		bench, _ := p.bench(9)
		spoil(&space, &bench)
		tuner, err := tune.New(p.compiler, p.device, space)
		if err == nil {
			_, err = tuner.Search(t.Context(), bench)
		}
		assert.ErrorIs(t, err, compiler.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Zero(t, p.compiler.Stats().Compiled)
}

// BenchmarkBest has a plain hit of the winner beside each way to ask for it. "first" is
// the first call of a new Compiler, and "again" any later one.
func BenchmarkBest(b *testing.B) {
	p := newProgram(b)
	p.search(p.tuner(2, 3, 4), 9)
	req, problem := p.space().Request, tune.Problem{"N": 9}
	req.Arch, req.Defines = p.device.Arch, []string{"V=3"}
	askers := []struct {
		name  string
		asker func() func() error
	}{
		{"hit", func() func() error {
			return func() error { _, err := p.compiler.Compile(b.Context(), req); return err }
		}},
		{"best", func() func() error {
			tuner := p.tuner(2, 3, 4)
			return func() error { _, err := tuner.Best(b.Context(), problem); return err }
		}},
	}
	for _, a := range askers {
		b.Run("first/"+a.name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				p.compiler = p.newCompiler()
				ask := a.asker()
				b.StartTimer()
				require.NoError(b, ask())
			}
		})
		b.Run("again/"+a.name, func(b *testing.B) {
			for ask := a.asker(); b.Loop(); {
				if err := ask(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
