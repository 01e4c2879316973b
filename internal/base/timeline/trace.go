package timeline

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// A Process is the spans of one Recorder.
type Process struct {
	Name, Host string
	Spans      []Span
	// Met is its reading of Now at a moment that is about the same for all, such as
	// the end of a barrier. The clocks of different machines are aligned by it.
	Met time.Duration
}

// An event is one of the Trace Event Format, whose times are in microseconds.
type event struct {
	Phase    string            `json:"ph"`
	Name     string            `json:"name"`
	Category string            `json:"cat,omitempty"`
	Process  int               `json:"pid"`
	Thread   int               `json:"tid"`
	Start    int64             `json:"ts"`
	Duration *int64            `json:"dur,omitempty"`
	Args     map[string]string `json:"args,omitempty"`
}

// Write writes processes in Chrome's Trace Event Format, which Perfetto opens. Each
// lane is a thread, and the earliest span starts at zero.
func Write(w io.Writer, processes []Process) error {
	events, thread := []event{}, len(processes) // Perfetto takes a thread with a process's number for its main one
	for i, zero := range zeros(processes) {
		p, spans := processes[i], slices.Clone(processes[i].Spans)
		events = append(events, event{Phase: "M", Name: "process_name", Process: i + 1, Args: map[string]string{"name": p.Name + " on " + p.Host}})
		// A span must come before those within it.
		slices.SortStableFunc(spans, func(a, b Span) int {
			return cmp.Or(cmp.Compare(a.Track, b.Track), a.Lane-b.Lane, cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End))
		})
		for k, s := range spans {
			if k == 0 || s.Track != spans[k-1].Track || s.Lane != spans[k-1].Lane {
				thread++
				name := map[string]string{"name": fmt.Sprint(s.Track, " ", s.Lane+1)}
				events = append(events, event{Phase: "M", Name: "thread_name", Process: i + 1, Thread: thread, Args: name})
			}
			// Rounding both ends, and not the length, keeps spans within each other.
			start, end := (s.Start - zero).Microseconds(), (s.End - zero).Microseconds()
			events = append(events, event{"X", s.Name, s.Track, i + 1, thread, start, new(end - start), s.Notes})
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		Events []event `json:"traceEvents"`
	}{events})
}

// zeros returns, for each process, its clock's reading at the start of the trace.
func zeros(processes []Process) []time.Duration {
	// The processes of a machine share a clock, so the first of them to meet the others
	// speaks for all. Two machines may have one name, but their clocks are then far apart.
	first := map[string]time.Duration{}
	for _, p := range processes {
		first[p.Host] = min(p.Met, cmp.Or(first[p.Host], math.MaxInt64))
	}
	met, longest := make([]time.Duration, len(processes)), time.Duration(0)
	for i, p := range processes {
		met[i] = p.Met
		if p.Met-first[p.Host] < time.Second {
			met[i] = first[p.Host]
		}
		for _, s := range p.Spans {
			longest = max(longest, met[i]-s.Start)
		}
	}
	for i := range met {
		met[i] -= longest
	}
	return met
}
