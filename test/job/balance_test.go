package job

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/testkit/mpitest"
)

// An event is one of a trace.
type event struct {
	Ph, Name, Cat string
	Pid, Tid      int
	Ts, Dur       int64
	Args          map[string]string
}

// timeline returns the spans of a trace by process. It checks what Perfetto demands:
// the spans of one thread either nest or follow each other.
func (s *site) timeline(name string) map[string][]event {
	s.t.Helper()
	var doc struct{ TraceEvents []event }
	require.NoError(s.t, json.Unmarshal([]byte(s.read(name)), &doc))
	names, open, spans := map[int]string{}, map[int][]event{}, map[string][]event{}
	for _, e := range doc.TraceEvents {
		if e.Name == "process_name" {
			names[e.Pid] = e.Args["name"]
		} else if e.Ph == "X" {
			require.GreaterOrEqual(s.t, min(e.Ts, e.Dur), int64(0), e)
			open[e.Tid] = slices.DeleteFunc(open[e.Tid], func(outer event) bool { return outer.Ts+outer.Dur <= e.Ts })
			for _, outer := range open[e.Tid] {
				require.LessOrEqual(s.t, e.Ts+e.Dur, outer.Ts+outer.Dur, "%v overlaps %v", e, outer)
			}
			open[e.Tid], spans[names[e.Pid]] = append(open[e.Tid], e), append(spans[names[e.Pid]], e)
		}
	}
	return spans
}

// compilesIn returns the kernels that a process's workers compiled.
func compilesIn(spans []event) (kernels []string) {
	for _, e := range spans {
		if e.Cat == "worker" && e.Args["backend"] != "" {
			kernels = append(kernels, e.Name)
		}
	}
	return kernels
}

func TestATraceHasEveryRankWorkerAndWait(t *testing.T) {
	onEach(t, mpitest.EachFamily, func(t *testing.T, s *site) {
		// Only rank 0 needs the flag.
		o := s.run(twoByTwo(only([]string{"OWN_ARGS=--trace trace.json"}, 0)), "warm", "--mpi", s.manifest(2, "nvrtc")).succeeded()
		spans := s.timeline("trace.json")
		require.Len(t, spans, 4)
		var compiled []string
		for rank := range 4 {
			own := spans[fmt.Sprintf("rank %d on node%d", rank, rank/2)]
			has := func(name string) bool { return slices.ContainsFunc(own, func(e event) bool { return e.Name == name }) }
			assert.True(t, has("build") && has("wait for other ranks"), "rank %d", rank)
			assert.Equal(t, rank%2 == 0, has("wait for a core") && has("start a process"), "rank %d", rank)
			compiled = append(compiled, compilesIn(own)...)
		}
		assert.ElementsMatch(t, []string{"scale.cu sm_90 N=1", "scale.cu sm_90 N=2"}, compiled)

		// Each kernel has the time of the rank that compiled it, on whichever node.
		var doc struct{ Kernels []struct{ Seconds float64 } }
		require.NoError(t, json.Unmarshal([]byte(o.printed[0]), &doc))
		for i, k := range doc.Kernels {
			for _, e := range slices.Concat(spans["rank 0 on node0"], spans["rank 2 on node1"]) {
				if e.Cat == "worker" && strings.HasSuffix(e.Name, fmt.Sprint("N=", i+1)) {
					assert.GreaterOrEqual(t, k.Seconds*1e6, float64(e.Dur))
				}
			}
		}
	})
}

func TestANodeWithMoreJobsCompilesMore(t *testing.T) {
	s := anySite(t)
	if cache.NewSlots(cache.SlotsConfig{}).Count() < 2 {
		t.Skip("this machine compiles one kernel at a time")
	}
	job := twoByTwo(func(rank int) []string { return []string{fmt.Sprint("OWN_ARGS=-j", 1+rank/2)} })
	s.run(job, "warm", "--mpi", s.manifest(3, "nvcc")).succeeded()
	assert.Equal(t, []string{"node0", "node1", "node1"}, s.compiles())
}

func TestAnIdleNodeTakesOverFromOneThatIsStuckOnAKernel(t *testing.T) {
	onEach(t, oneFamily, func(t *testing.T, s *site) {
		s.beforeCompiles(`until [ $(uname -n) = node1 ] || [ $(grep -c 'compile node1' "$site/executions") -ge 5 ]; do sleep 0.05; done`)
		manifest := s.manifest(6, "nvcc")
		doc := s.run(twoByTwo(nil), "warm", "--mpi", "-j1", manifest).succeeded().summary()
		assert.Equal(t, 6, doc.Compiled)
		assert.Equal(t, []string{"node0", "node1", "node1", "node1", "node1", "node1"}, s.compiles())
		s.assertWarm(0, manifest)
		s.assertWarm(1, manifest)
	})
}
