package explain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// Changes lists what keeps an entry from serving a query.
func Changes(ctx context.Context, q *build.Query, e *entry.Entry) []Change {
	was, err := e.DecodeProvenance()
	if err != nil {
		return nil
	}
	// A verdict has only the first reason, so each part is asked about alone.
	w, stored := q.Want, *e
	w.Request, w.OtherSearchPaths, w.Driver, stored.NotStored = e.Request, nil, nil, ""

	changes := requestChanges(q.Plan, e, was)
	if q.Toolchain != nil && q.Backend == e.Backend && entry.Fit(ctx, &w, &stored, nil).Miss == entry.Toolchain {
		changes = append(changes, toolchainChanges(q, e, was)...)
	}
	w.Toolchain = nil
	if givenAs(&was.Job) == givenAs(&q.Job) && entry.Fit(ctx, &w, &stored, nil).Entry == nil {
		changes = append(changes, headerChanges(w.Tracker, entry.Header, e.User, w.SearchPath)...)
	}
	return changes
}

// toolchainChanges names the programs that changed, or else their settings, or
// else their headers. Another release differs in dozens of the latter.
func toolchainChanges(q *build.Query, e *entry.Entry, was *entry.Provenance) []Change {
	tc := q.Toolchain
	if changes := fileChanges(entry.Toolchain, was.Programs, tc.ProgramFiles(), func(f entry.File) string { return f.Role }); changes != nil {
		return changes
	}
	if e.Toolchain != tc.ID() {
		return listChanges(entry.Toolchain, "setting ", was.Settings, tc.Settings)
	}
	return headerChanges(q.Want.Tracker, entry.Toolchain, e.System, tc.Headers.SearchPath())
}

func headerChanges(t *inputs.Tracker, reason entry.Reason, o inputs.Observation, p *inputs.SearchPath) (changes []Change) {
	diffs, err := t.Diff(o, p)
	for _, d := range diffs {
		changes = append(changes, Change{reason, d.Path, d.How})
	}
	switch {
	case err != nil && !errors.Is(err, inputs.ErrEdited):
		changes = append(changes, Change{reason, "a header", "cannot be checked: " + err.Error()})
	case len(changes) == 0:
		changes = append(changes, Change{entry.Moved, "the paths", "differ, and the image holds them or their order matters"})
	}
	return changes
}

func requestChanges(p *plan.Plan, e *entry.Entry, was *entry.Provenance) []Change {
	if p.Is(e.Request) {
		return nil
	}
	changes := fileChanges(entry.Source,
		slices.DeleteFunc(slices.Clone(was.Files), func(f entry.File) bool { return f.Role == entry.RoleHeader }), entry.Texts(&p.Job),
		func(f entry.File) string { return f.Role + " " + f.Path })
	if before, now := givenAs(&was.Job), givenAs(&p.Job); before != now {
		changes = []Change{{entry.Source, p.Job.Name, "was " + before + " and is " + now + ", which is another kernel"}}
	}
	for _, field := range [][3]string{
		{"the back end", e.Backend, p.Backend},
		{"the architecture", e.Arch, p.Arch()},
		{"the format", string(e.Format), string(p.Job.Format)},
	} {
		if field[1] != field[2] {
			changes = append(changes, Change{entry.Options, field[0], "was " + field[1] + " and is " + field[2]})
		}
	}
	changes = slices.Concat(changes,
		listChanges(entry.Options, "-D", was.Job.Defines, p.Job.Defines),
		listChanges(entry.Options, "", was.Job.Options, p.Job.Options),
		listChanges(entry.Options, "-include ", was.Job.Forced, p.Job.Forced),
		listChanges(entry.Options, "--name ", was.Job.Names, p.Job.Names))
	if len(changes) == 0 {
		changes = []Change{{entry.Moved, "the source", "is given another way"}}
	}
	return changes
}

func givenAs(job *cuda.Job) string {
	if job.File == "" {
		return "embedded or given as text"
	}
	return "a file on disk"
}

// listChanges compares lists of options. NAME=1 and NAME=2 make one change.
func listChanges(reason entry.Reason, prefix string, was, is []string) (changes []Change) {
	only := func(a, b []string) []string {
		return slices.DeleteFunc(slices.Clone(a), func(s string) bool { return slices.Contains(b, s) })
	}
	removed := only(was, is)
	for _, added := range only(is, was) {
		name, _, _ := strings.Cut(added, "=")
		detail := "was added"
		if i := slices.IndexFunc(removed, func(s string) bool { return strings.HasPrefix(s+"=", name+"=") }); i >= 0 {
			detail = "was " + prefix + removed[i]
			removed = slices.Delete(removed, i, i+1)
		}
		changes = append(changes, Change{reason, prefix + added, detail})
	}
	for _, s := range removed {
		changes = append(changes, Change{reason, prefix + s, "was removed"})
	}
	if len(changes) == 0 && !slices.Equal(was, is) {
		changes = []Change{{reason, "the order of " + cmp.Or(strings.TrimSpace(prefix), "options"), "changed"}}
	}
	return changes
}

// fileChanges compares lists of files, which name pairs up.
func fileChanges(reason entry.Reason, was, is []entry.File, name func(entry.File) string) (changes []Change) {
	was = slices.Clone(was)
	for _, f := range is {
		i := slices.IndexFunc(was, func(old entry.File) bool { return name(old) == name(f) })
		if i < 0 {
			changes = append(changes, Change{reason, f.Path, "appeared"})
			continue
		}
		if was[i].SHA256 != f.SHA256 {
			changes = append(changes, Change{reason, f.Path, "changed"})
		}
		was = slices.Delete(was, i, i+1)
	}
	for _, f := range was {
		changes = append(changes, Change{reason, f.Path, "is gone"})
	}
	return changes
}
