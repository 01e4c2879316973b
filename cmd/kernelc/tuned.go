package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/term"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/tunereport"
	"github.com/kernelc/kernelc/internal/base/atomicfile"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/lists"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/search"
	"github.com/kernelc/kernelc/launch"
)

// choiceJSON is how `tune --json` shows a winner. Scripts rely on these names.
type choiceJSON struct {
	kernelJSON
	Model        string         `json:"model"`
	Problem      record.Problem `json:"problem"`
	TunedProblem record.Problem `json:"tuned_problem"`
	Nearest      bool           `json:"nearest"`
	Searched     bool           `json:"searched"`
	Measured     int            `json:"measured"`
	Complete     bool           `json:"complete"`
	Kernel       string         `json:"kernel"`
	Symbol       string         `json:"symbol"`
	Grid         [3]int         `json:"grid"`
	Block        [3]int         `json:"block"`
	Cluster      [3]int         `json:"cluster,omitzero"`
	SharedBytes  int            `json:"shared_bytes"`
	TimeNS       time.Duration  `json:"time_ns"`
	Image        []byte         `json:"image"`
}

// tuned is one result on its way to rank 0.
type tuned struct {
	Choice choiceJSON
	Report tunereport.Result
}

func (t *tuning) subject() string {
	return fmt.Sprintf("%s for %s", nameOf(t.Question.Space.Base), &t.Question)
}

func (s *session) describeTuned(ctx context.Context, t *tuning, a *search.Answer, f *tuneFlags) (tuned, error) {
	shape, err := t.Shape(a.Winner.Variant, false)
	extents := func(d launch.Dim) [3]int { return [3]int{d.X, cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }
	result := tuned{choiceJSON{
		kernelJSON: describe(a.Request, compiler.Result{Artifact: a.Artifact}),
		Model:      a.Model, Problem: mapOf(t.Question.Space.Problem), TunedProblem: mapOf(a.Problem),
		Nearest: a.Nearest, Searched: a.Searched, Measured: a.Measured, Complete: a.Complete,
		Kernel: a.Winner.Kernel, Symbol: a.Symbol, Grid: extents(shape.Grid), Block: extents(shape.Block), SharedBytes: shape.SharedBytes,
		TimeNS: a.Winner.Best(), Image: a.Artifact.Image,
	}, tunereport.Result{Subject: t.subject(), Origin: "from the cache"}}
	if shape.Cluster.X > 0 {
		result.Choice.Cluster = extents(shape.Cluster)
	}
	switch {
	case a.Nearest:
		result.Report.Origin = fmt.Sprintf("this problem was not tuned, and these are the times for the nearest, %s", a.Problem)
	case a.Searched:
		result.Report.Origin = fmt.Sprintf("%d measured now", a.Measured)
	}
	if !a.Complete {
		result.Report.Origin += "; some are untried or put off"
	}
	if !s.json || f.report != "" {
		result.Report.Trials = a.ListTrials(ctx, s.compiler, t.Question.Space)
	}
	return result, errs.Invalid(err)
}

// showTuned has rank 0 show the results of all ranks. JSON is for programs, which get all or nothing.
func (s *session) showTuned(ctx context.Context, results []tuned, page string, complete bool) error {
	if s.job != nil {
		// With --problem every rank answers, and those with one model alike.
		answers := slices.DeleteFunc(gather(ctx, s.job, results), func(list []tuned) bool { return len(list) == 0 })
		results = slices.Concat(lists.Distinct(answers, func(list []tuned) string { return list[0].Choice.Model })...)
	}
	if len(results) == 0 {
		return nil
	}
	var choices []choiceJSON
	var reports []tunereport.Result
	for i, result := range results {
		choices, reports = append(choices, result.Choice), append(reports, result.Report)
		if s.json {
			continue
		}
		if i > 0 {
			s.printf("\n")
		}
		result.Report.WriteTable(s.stdout)
	}
	if s.json && complete {
		if err := s.printJSON(struct {
			Choices []choiceJSON `json:"choices"`
		}{choices}); err != nil {
			return err
		}
	}
	if page == "" {
		return nil
	}
	return errs.Invalid(atomicfile.WriteBytes(page, tunereport.Page(reports)))
}

// tuneProgress shows a search on one line of a terminal, and now and then in a log.
type tuneProgress struct {
	out      *os.File
	subject  string
	terminal bool
	shown    time.Time
}

func (p *tuneProgress) update(now search.Progress) {
	pause := 10 * time.Second
	if p.terminal {
		pause = 50 * time.Millisecond
	}
	if time.Since(p.shown) < pause {
		return
	}
	if p.shown.IsZero() {
		fmt.Fprintf(p.out, "tuning %s\n", p.subject)
	}
	p.shown = time.Now()
	line := fmt.Sprintf("[%d]", now.Done)
	if now.Total > 0 {
		line = fmt.Sprintf("[%d/%d]", now.Done, now.Total)
	}
	if now.Best.Status == record.Timed {
		line += fmt.Sprintf(" best so far %s: %s", tunereport.Duration(now.Best.Time), now.Best.Variant)
	} else {
		line += fmt.Sprintf(" none works so far; %s: %s", now.Latest.Status, now.Latest.Reason)
	}
	if !p.terminal {
		fmt.Fprintln(p.out, line)
		return
	}
	// A line that wraps could not be taken back.
	if width, _, err := term.GetSize(int(p.out.Fd())); err == nil && width > 0 {
		runes := []rune(line)
		line = string(runes[:min(len(runes), width-1)])
	}
	fmt.Fprint(p.out, "\r", line, "\x1b[K")
}

func (p *tuneProgress) clear() {
	if p.terminal && !p.shown.IsZero() {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
