package nvrtc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
)

// The sample leaves work for its second part that leads back into the first:
// macros, templates, constants, virtual functions and the compiler's own declarations.
const (
	sampleHeader = `#define TWICE(x) ((x) + (x))
constexpr int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
struct Shape { virtual float area() const = 0; };
struct alignas(16) Square : Shape { float side; float area() const override { return side * side; } };
template <int N, class T> __forceinline__ T reduce(T x) {
  auto step = [&](int by) { x += __shfl_xor_sync(~0u, x, by); };
#pragma unroll
  for (int by = N; by > 0; by /= 2) step(by);
  return x;
}
`
	sampleSource = `#include "sample.h"
template <class T> __global__ void sample(T* out) {
  int unused;
  Square square;
  square.side = sqrtf(out[threadIdx.x]);
  atomicAdd(out, reduce<TWICE(WIDTH)>(static_cast<Shape&>(square).area()) + fibonacci(WIDTH) + __LINE__);
}
`
)

const keptPrivate = "precompiled headers stay private to each worker"

// selfTest says whether this build of NVRTC can use a header from another process.
//
// That takes two processes. The first publishes the header of a small sample, and
// gets Unseen. The second compiles the sample with and without it, and leaves the
// verdict for all: Worthwhile if the results are the same, and Useless if not.
func (l *Library) selfTest(ctx context.Context, store pch.Store) pch.Verdict {
	key := about(wire.Digest{}, "self-test 1")
	if pch.VerdictOn(ctx, store, key) == pch.Worthwhile {
		return pch.Worthwhile
	}
	unlock, err := store.Lock(ctx, key)
	if err != nil {
		return pch.Unseen
	}
	defer unlock()
	if v := pch.VerdictOn(ctx, store, key); v != pch.Unseen || l.headers.madeSample {
		if v == pch.Useless {
			l.logger.Info(keptPrivate, "nvrtc", l.version(), "because", "the last self-test failed or did not end")
		}
		return v
	}
	pch.SetVerdict(ctx, store, key, pch.Useless) // that stands if the test crashes or hangs
	v, err := l.trySample(ctx, store)
	if err != nil {
		l.logger.Info(keptPrivate, "nvrtc", l.version(), "because", err)
	}
	pch.SetVerdict(ctx, store, key, v)
	return v
}

func (l *Library) trySample(ctx context.Context, store pch.Store) (pch.Verdict, error) {
	p, err := l.plan(&cuda.Job{
		Name: "sample.cu", Source: []byte(sampleSource), Headers: map[string][]byte{"sample.h": []byte(sampleHeader)},
		Defines: []string{"WIDTH=8"}, Names: []string{"sample<float>"}, Archs: l.Archs[len(l.Archs)-1:], Format: cuda.PTX,
	})
	if err != nil {
		return pch.Useless, err
	}
	s := &split{job: p.job, whole: p.unit, prefix: includePrefix(p.unit.source), moved: movableDefines(p.unit.options)}
	if file, err := store.Open(ctx, s.key()); err == nil {
		defer discard(file)
		if h, err := openHeader(ctx, file, s.key()); err == nil {
			return l.compareSample(ctx, s, h)
		}
	}
	h, r, err := l.precompile(ctx, s)
	if h == nil {
		return pch.Useless, errors.Join(err, fmt.Errorf("the sample was not precompiled: %s", r.log))
	}
	defer h.file.Close()
	if err := h.publish(ctx, store); err != nil {
		return pch.Useless, err
	}
	l.headers.madeSample = true
	return pch.Unseen, nil
}

func (l *Library) compareSample(ctx context.Context, s *split, h *header) (pch.Verdict, error) {
	through, err := l.runWith(ctx, s.job, s.second(), h)
	if err != nil {
		return pch.Useless, err
	}
	plain, err := l.runUnit(ctx, s.job, s.whole, nil)
	switch {
	case err != nil:
		return pch.Useless, err
	case through.status != success || strings.Contains(through.log, pchPath):
		return pch.Useless, fmt.Errorf("it refused another process's header: %s", through.log)
	case !bytes.Equal(through.ptx, plain.ptx) || through.log != plain.log || !maps.Equal(through.symbols, plain.symbols):
		return pch.Useless, errors.New("another process's header changed the result")
	}
	l.logger.Debug("the self-test of shared headers passed", "nvrtc", l.version())
	return pch.Worthwhile, nil
}
