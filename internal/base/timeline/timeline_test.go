package timeline

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSpansThatOverlapGetLanesOfTheirOwn(t *testing.T) {
	var r Recorder
	ctx := With(t.Context(), &r, "main")
	_, endA := Open(ctx, "worker", "a")
	b, endB := Open(ctx, "worker", "b")
	Step(b, "within b")()
	endA()
	_, endC := Open(ctx, "worker", "c")
	endC()
	endB()
	lanes := map[string]int{}
	for _, s := range r.Spans() {
		lanes[s.Track+": "+s.Name] = s.Lane
	}
	assert.Equal(t, map[string]int{"worker: a": 0, "worker: b": 1, "worker: within b": 1, "worker: c": 0}, lanes)
}

func TestTheClocksOfMachinesAreAligned(t *testing.T) {
	process := func(name, host string, clock, late time.Duration) Process {
		return Process{name, host, []Span{
			{Track: "main", Name: "inner", Start: clock, End: clock + time.Millisecond},
			{Track: "main", Name: "k<int>", Start: clock, End: clock + time.Second, Notes: map[string]string{"origin": "local"}},
		}, clock + 2*time.Second + late}
	}
	all := []Process{process("rank 0", "a", time.Hour, 0), process("rank 1", "a", time.Hour, time.Millisecond), process("rank 2", "b", time.Minute, 0), process("rank 3", "b", 9*time.Hour, 0)}
	assert.Equal(t, []time.Duration{time.Hour, time.Hour, time.Minute, 9 * time.Hour}, zeros(all))

	var text strings.Builder
	require.NoError(t, Write(&text, all[:1]))
	assert.JSONEq(t, `{"traceEvents": [
		{"ph": "M", "name": "process_name", "pid": 1, "tid": 0, "ts": 0, "args": {"name": "rank 0 on a"}},
		{"ph": "M", "name": "thread_name", "pid": 1, "tid": 2, "ts": 0, "args": {"name": "main 1"}},
		{"ph": "X", "name": "k<int>", "cat": "main", "pid": 1, "tid": 2, "ts": 0, "dur": 1000000, "args": {"origin": "local"}},
		{"ph": "X", "name": "inner", "cat": "main", "pid": 1, "tid": 2, "ts": 0, "dur": 1000}]}`, text.String())
}
