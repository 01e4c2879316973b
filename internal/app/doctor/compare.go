package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/internal/base/lists"
	"github.com/kernelc/kernelc/internal/nvidia/nvml"
)

// A tally groups places by a value, in the order in which values first come.
type tally struct {
	values []Value
	index  map[string]int
}

func (t *tally) add(value, where string) {
	i, ok := t.index[value]
	if !ok {
		if t.index == nil {
			t.index = map[string]int{}
		}
		i, t.values = len(t.values), append(t.values, Value{Value: value})
		t.index[value] = i
	}
	t.values[i].Where = append(t.values[i].Where, where)
}

func (t *tally) join(separator string, format func(Value) string) string {
	var parts []string
	for _, v := range t.values {
		parts = append(parts, format(v))
	}
	return strings.Join(parts, separator)
}

// compare makes a job's report from what its ranks said.
func compare(ranks []rank) *Report {
	nodes := lists.Group(ranks, func(r rank) string { return r.Node })
	var ofRanks, ofNodes []witness
	for _, node := range nodes {
		ofNodes = append(ofNodes, witness{node[0].Host, factsOf(node[0].Findings)})
	}
	for i, r := range ranks {
		ofRanks = append(ofRanks, witness{fmt.Sprint("rank ", i), r.Facts})
	}
	job := &Job{Ranks: len(ranks), Differences: append(differences(ofNodes), differences(ofRanks)...)}
	job.Checks = []Check{checkPlacement(nodes), checkDifferences(job.Differences)}
	ok := count(job.Checks, Fault) == 0
	for _, node := range nodes {
		problems := slices.DeleteFunc(slices.Clone(node[0].Findings), func(c Check) bool { return c.Status == OK || c.Status == Note })
		job.Nodes = append(job.Nodes, Node{Host: node[0].Host, Ranks: len(node), GPUs: len(gpusOf(node)), Problems: problems})
		ok = ok && count(problems, Fault) == 0
	}
	return &Report{Format: reportFormat, OK: ok, Host: ranks[0].Host, Checks: ranks[0].Findings, Job: job}
}

// A witness is a node or a rank, with its facts.
type witness struct {
	name  string
	facts map[string]string
}

func factsOf(checks []Check) map[string]string {
	facts := map[string]string{}
	for _, c := range checks {
		for name, value := range c.Facts {
			facts[c.Name+" "+name] = value
		}
	}
	return facts
}

func differences(witnesses []witness) []Difference {
	all := map[string]string{}
	for _, w := range witnesses {
		maps.Copy(all, w.facts)
	}
	found := []Difference{}
	for _, fact := range slices.Sorted(maps.Keys(all)) {
		var t tally
		for _, w := range witnesses {
			t.add(cmp.Or(w.facts[fact], "none"), w.name)
		}
		if len(t.values) > 1 {
			slices.SortStableFunc(t.values, func(a, b Value) int { return len(b.Where) - len(a.Where) })
			found = append(found, Difference{fact, t.values})
		}
	}
	return found
}

func checkDifferences(found []Difference) Check {
	c := Check{Name: "differences", Status: OK, Summary: "none"}
	if len(found) == 0 {
		return c
	}
	c.Status, c.Summary = Warning, "in "+plural(len(found), "fact")
	c.Remedy = "unless they are meant, give every rank the same modules and settings; different toolchains or GPUs share no entries"
	for _, d := range found {
		var sides []string
		for _, v := range d.Values {
			sides = append(sides, fmt.Sprintf("%s on %s", v.Value, abridge(v.Where)))
		}
		const most = 3
		if len(sides) > most {
			sides = append(sides[:most], "others")
		}
		c.Details = append(c.Details, d.Fact+": "+strings.Join(sides, "; "))
		if d.Fact == settingsFact { // The rank that has wrong ones fails every command.
			c.Status = Fault
		}
	}
	return c
}

func gpusOf(node []rank) []string {
	var all []string
	for _, r := range node {
		all = append(all, r.GPUs...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// checkPlacement holds ranks against GPUs.
func checkPlacement(nodes [][]rank) Check {
	var shapes tally
	var crowded, exclusive, blind, bound []string
	anyGPU := slices.ContainsFunc(nodes, func(node []rank) bool { return len(gpusOf(node)) > 0 })
	for _, node := range nodes {
		host, gpus := node[0].Host, gpusOf(node)
		shapes.add(plural(len(node), "rank")+" and "+plural(len(gpus), "GPU"), host)
		seeing := slices.DeleteFunc(slices.Clone(node), func(r rank) bool { return len(r.GPUs) == 0 })
		if anyGPU && len(seeing) < len(node) {
			blind = append(blind, host)
		}
		if slices.ContainsFunc(seeing, func(r rank) bool { return len(r.GPUs) < len(gpus) }) {
			bound = append(bound, host)
		}
		if len(seeing) > len(gpus) && isExclusive(node[0].Findings, gpus) {
			exclusive = append(exclusive, host)
		} else if len(seeing) > len(gpus) {
			crowded = append(crowded, host)
		}
	}
	c := Check{Name: "placement", Status: OK}
	c.Summary = shapes.join("; ", func(v Value) string { return v.Value + " on " + abridge(v.Where) })
	for _, p := range []struct {
		hosts           []string
		status          Status
		problem, remedy string
	}{
		{exclusive, Warning, "ranks must share a GPU that admits only one process, so all but one will fail without MPS", "start one rank for each GPU, or run MPS"},
		{crowded, Warning, "ranks take turns on a GPU", "start one rank for each GPU, or run MPS"},
		{blind, Warning, "some ranks see no GPU", "ask the scheduler for a GPU for each task, and check CUDA_VISIBLE_DEVICES"},
		{bound, Warning, "GPU binding hides the ranks' GPUs from each other, so CUDA IPC may fail and transfers go through the host",
			"show every rank all GPUs of its node (srun --gpu-bind=none, and no CUDA_VISIBLE_DEVICES for each rank); kernelc picks one by local rank"},
	} {
		if len(p.hosts) > 0 {
			c = c.failing(p.status, p.problem+": "+abridge(p.hosts), p.remedy)
		}
	}
	return c
}

// isExclusive reports whether one of a node's GPUs in use admits only one process.
func isExclusive(findings []Check, uuids []string) bool {
	return slices.ContainsFunc(findings, func(c Check) bool {
		return c.Machine != nil && slices.ContainsFunc(c.Machine.GPUs, func(g nvml.GPU) bool {
			return g.Exclusive && slices.Contains(uuids, g.UUID)
		})
	})
}
