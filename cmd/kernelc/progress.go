package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/kernelc/kernelc/compiler"
)

// progress shows a batch as a bar on a terminal, and as plain lines in a log.
type progress struct {
	out      *os.File
	requests []compiler.Request
	done     int
	bar      *progressbar.ProgressBar
	warned   map[string]bool
}

func canRedraw(out *os.File) bool {
	return os.Getenv("TERM") != "dumb" && term.IsTerminal(int(out.Fd()))
}

func newProgress(out *os.File, requests []compiler.Request) *progress {
	p := &progress{out: out, requests: requests, warned: map[string]bool{}}
	if len(requests) > 0 && canRedraw(out) {
		p.bar = progressbar.NewOptions(len(requests),
			progressbar.OptionSetWriter(out),
			progressbar.OptionSetDescription("warming"),
			progressbar.OptionSetWidth(30),
			progressbar.OptionShowCount(),
			progressbar.OptionThrottle(50*time.Millisecond),
			progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionClearOnFinish(),
		)
	}
	return p
}

func (p *progress) update(i int, r compiler.Result) {
	if errors.Is(r.Err, context.Canceled) {
		return
	}
	p.done++
	state := "failed"
	if r.Err == nil {
		state = outcomeOf(r.Artifact)
	}
	if p.bar == nil || r.Err != nil {
		p.println(fmt.Sprintf("[%d/%d] %s: %s", p.done, len(p.requests), label(p.requests[i]), state))
	}
	if r.Err == nil && strings.TrimSpace(r.Artifact.Log) != "" && !p.warned[r.Artifact.Log] {
		p.warned[r.Artifact.Log] = true
		p.println(strings.TrimRight(r.Artifact.Log, "\n"))
	}
	if p.bar != nil {
		_ = p.bar.Set(p.done)
	}
}

func (p *progress) println(text string) {
	p.clear()
	fmt.Fprintln(p.out, text)
}

// clear takes the bar off the screen until the next update.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
