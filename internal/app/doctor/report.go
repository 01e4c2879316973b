package doctor

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/nvidia/nvml"
)

// A Status is how much a finding matters.
type Status string

// The statuses, mildest first.
const (
	OK      Status = "ok"
	Note    Status = "note"    // something is absent that not everyone needs
	Warning Status = "warning" // kernelc works, but slower or less safely than it could
	Fault   Status = "fault"   // something that was asked for cannot work
)

func (s Status) severity() int { return slices.Index([]Status{OK, Note, Warning, Fault}, s) }

// A Check is one finding. A warning or a fault always has a remedy.
type Check struct {
	Name    string   `json:"name"`
	Status  Status   `json:"status"`
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	Remedy  string   `json:"remedy,omitempty"`
	// Facts are what should be the same on all nodes of a job.
	Facts map[string]string `json:"facts,omitempty"`
	// Machine is set on the check named "gpus", if NVML answers.
	Machine *nvml.Machine `json:"machine,omitempty"`
}

// failing adds a problem and its remedy to c.
func (c Check) failing(status Status, problem, remedy string) Check {
	if status.severity() > c.Status.severity() {
		c.Status = status
	}
	lines := excerpt(problem)
	if c.Summary == "" && len(lines) > 0 {
		c.Summary, lines = lines[0], lines[1:]
	}
	c.Details = slices.Concat(c.Details, lines)
	if !strings.Contains(c.Remedy, remedy) {
		c.Remedy = strings.TrimPrefix(c.Remedy+"; "+remedy, "; ")
	}
	return c
}

// faultOf adds a fault to c, with the error's own hint if it has one.
func (c Check) faultOf(err error, remedy string) Check {
	problem := err.Error()
	if e, ok := errors.AsType[*cuda.ToolchainError](err); ok && e.Hint != "" {
		problem, remedy = (&cuda.ToolchainError{Problem: e.Problem, Output: e.Output, Err: e.Err}).Error(), e.Hint
	} else if e, ok := errors.AsType[*cuda.CompileError](err); ok {
		problem = e.Log
	}
	return c.failing(Fault, problem, remedy)
}

// excerpt returns as much of a text as suits a report of one screen.
func excerpt(text string) []string {
	const maxLines, maxWidth = 5, 400
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); len(line) > maxWidth {
			line = line[:maxWidth] + "…"
		}
		if line != "" && len(lines) < maxLines {
			lines = append(lines, strings.ToValidUTF8(line, "?"))
		}
	}
	return lines
}

// reportFormat changes when a field of the JSON form is removed or changes its meaning.
const reportFormat = 1

// A Report is the result of an examination.
type Report struct {
	Format int  `json:"format"`
	OK     bool `json:"ok"` // no check on any node is a fault
	// Host and Checks are of this node or, in a job, of the node of rank 0.
	Host   string  `json:"host"`
	Checks []Check `json:"checks"`
	Job    *Job    `json:"job,omitempty"`
}

// A Job is what an examination of all nodes adds.
type Job struct {
	Ranks       int          `json:"ranks"`
	Nodes       []Node       `json:"nodes"`
	Checks      []Check      `json:"checks"` // of the job as a whole
	Differences []Difference `json:"differences"`
}

// A Node is one node of a job.
type Node struct {
	Host  string `json:"host"`
	Ranks int    `json:"ranks"`
	GPUs  int    `json:"gpus"` // that any of its ranks sees
	// Problems are its warnings and faults.
	Problems []Check `json:"problems,omitempty"`
}

// A Difference is a fact on which nodes or ranks disagree.
type Difference struct {
	Fact   string  `json:"fact"`
	Values []Value `json:"values"` // the commonest first
}

// A Value is one side of a difference.
type Value struct {
	Value string   `json:"value"`
	Where []string `json:"where"` // hosts, or "rank N"
}

func newReport(checks []Check) *Report {
	return &Report{Format: reportFormat, OK: count(checks, Fault) == 0, Host: machine.Name(), Checks: checks}
}

func count(checks []Check, status Status) int {
	n := 0
	for _, c := range checks {
		if c.Status == status {
			n++
		}
	}
	return n
}

// WriteText prints the report for a person.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	var shown []Check
	section := func(title string, checks []Check) {
		b.WriteString(title + "\n")
		for _, c := range checks {
			c.write(&b)
		}
		shown = append(shown, checks...)
	}
	section(r.Host, r.Checks)
	if j := r.Job; j != nil {
		for _, p := range j.problemsElsewhere() {
			section("\n"+abridge(p.hosts), []Check{p.Check})
		}
		section(fmt.Sprintf("\njob of %s on %s", plural(j.Ranks, "rank"), plural(len(j.Nodes), "node")), j.Checks)
	}
	fmt.Fprintf(&b, "\n%s, %s\n", plural(count(shown, Fault), "fault"), plural(count(shown, Warning), "warning"))
	_, err := io.WriteString(w, b.String())
	return err
}

func (c Check) write(b *strings.Builder) {
	const columns = "  %-8s%-15s%s\n"
	status := string(c.Status)
	if c.Status == Fault {
		status = "FAULT"
	}
	fmt.Fprintf(b, columns, status, c.Name, c.Summary)
	for _, line := range c.Details {
		fmt.Fprintf(b, columns, "", "", line)
	}
	if c.Remedy != "" {
		fmt.Fprintf(b, columns, "", "", "remedy: "+c.Remedy)
	}
}

type sharedProblem struct {
	Check
	hosts []string
}

// problemsElsewhere lists once each problem that is not also the first node's.
// Summaries and details mention hosts and free space, so only remedies are compared.
func (j *Job) problemsElsewhere() []sharedProblem {
	var all []sharedProblem
	for _, node := range j.Nodes {
		for _, c := range node.Problems {
			i := slices.IndexFunc(all, func(p sharedProblem) bool {
				return p.Name == c.Name && p.Status == c.Status && p.Remedy == c.Remedy
			})
			if i < 0 {
				i, all = len(all), append(all, sharedProblem{Check: c})
			}
			all[i].hosts = append(all[i].hosts, node.Host)
		}
	}
	return slices.DeleteFunc(all, func(p sharedProblem) bool { return p.hosts[0] == j.Nodes[0].Host })
}

// abridge keeps a list of thousands of nodes to one line.
func abridge(names []string) string {
	const most = 4
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
