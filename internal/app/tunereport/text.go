// Package tunereport shows the results of tuning to people: as a table, and as a page of plots.
package tunereport

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/kernelc/kernelc/internal/base/lists"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// A Result is the outcome of one search.
type Result struct {
	// Subject names the kernel, the problem and the model of GPU.
	Subject string
	// Origin says how the result came about.
	Origin string
	// Trials begins with the winner's, and goes on from best to worst.
	Trials []record.Trial
}

// timed returns the trials that have a time.
func (r *Result) timed() []record.Trial {
	for i, t := range r.Trials {
		if t.Status != record.Timed {
			return r.Trials[:i]
		}
	}
	return r.Trials
}

// rejected returns the other trials, with a list for each status.
func (r *Result) rejected() [][]record.Trial {
	return lists.Group(r.Trials[len(r.timed()):], func(t record.Trial) record.Status { return t.Status })
}

func (r *Result) summary() string {
	timed := r.timed()
	text := fmt.Sprintf("%s of %s variants work; %s", humanize.Comma(int64(len(timed))), humanize.Comma(int64(len(r.Trials))), r.Origin)
	if len(timed) > 1 {
		text += fmt.Sprintf("; the slowest takes %.1f times as long as the best", r.ratio(timed[len(timed)-1]))
	}
	return text
}

func (r *Result) ratio(t record.Trial) float64 {
	return float64(t.Best()) / float64(r.Trials[0].Best())
}

func columns() []string {
	return []string{"time", "slower", "registers", "shared", "spilled", "variant"}
}

func (r *Result) cells(t record.Trial) []string {
	return []string{
		Duration(t.Best()), fmt.Sprintf("%+.1f%%", 100*(r.ratio(t)-1)), fmt.Sprint(t.Registers),
		humanize.IBytes(uint64(t.Shared)), humanize.IBytes(uint64(t.Spilled)), t.String(),
	}
}

// Duration returns a time to four digits.
func Duration(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%.4g µs", float64(d)/float64(time.Microsecond))
	case d < time.Second:
		return fmt.Sprintf("%.4g ms", float64(d)/float64(time.Millisecond))
	}
	return fmt.Sprintf("%.4g s", d.Seconds())
}

// WriteTable writes the best variants, and an example of each kind of rejection.
// The caller learns of a failed write from w.
func (r *Result) WriteTable(w io.Writer) {
	const shown = 8
	fmt.Fprintf(w, "%s\n%s\n", r.Subject, r.summary())
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, " ", strings.ToUpper(strings.Join(columns(), "\t")))
	timed := r.timed()
	for _, t := range timed[:min(shown, len(timed))] {
		fmt.Fprintln(table, " ", strings.Join(r.cells(t), "\t"))
	}
	_ = table.Flush()
	for _, list := range r.rejected() {
		fmt.Fprintf(w, "  %s: %d, such as %s: %s\n", list[0].Status, len(list), list[0].Variant, list[0].Reason)
	}
}
