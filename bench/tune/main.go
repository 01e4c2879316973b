// Tune measures `kernelc tune` on the first GPU, beside a loop in CuPy (peer.py).
//
//	tune [-kernelc PATH] [-sample N] [-times DIR] MANIFEST...
package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/app/manifest"
	"github.com/kernelc/kernelc/internal/testkit/must"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/variant"
)

//go:embed peer.py
var peerScript string

// A lab runs kernelc on one manifest.
type lab struct {
	kernelc, manifest, scratch string
	tuning                     *manifest.Tuning
}

func main() {
	kernelc := flag.String("kernelc", "kernelc", "the command to measure")
	sample := flag.Int("sample", 0, "give CuPy only so many random variants, and scale its time (default: all)")
	times := flag.String("times", "", "write each first search's times into this directory, for the replay in internal/tuning/guide")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("tune: ")
	for _, path := range flag.Args() {
		tunables, _, err := manifest.LoadTunable(path, manifest.Overrides{})
		must.Do(err)
		l := lab{*kernelc, path, must.Get(os.MkdirTemp("", "kernelc-tune")), must.Get(tunables[0].For(tunables[0].Problems()[0], ""))}
		first, second := l.search("first"), l.search("second")
		again := second.trials[slices.IndexFunc(second.trials, func(t record.Trial) bool { return t.Key() == first.Winner.Key() })]
		fmt.Printf("the first winner, in the second search: %v, %.4f of its best\n", again.Best(), ratio(again.Best(), second.Winner.Best()))
		if *times != "" {
			writeTimes(filepath.Join(*times, strings.TrimSuffix(filepath.Base(path), ".yaml")+".csv"), first.trials)
		}
		l.ask(second)
		l.compare(first, second, *sample)
		must.Do(os.RemoveAll(l.scratch))
	}
}

// A result is that of a whole search. Its trials are those that have a time.
type result struct {
	record.Choice
	cache  string
	took   time.Duration
	trials []record.Trial
}

func (l *lab) run(cacheDir string, args ...string) (took, cpu time.Duration) {
	cmd := exec.Command(l.kernelc, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "KERNELC_CACHE_DIR="+cacheDir), os.Stderr
	began := time.Now()
	must.Do(cmd.Run())
	return time.Since(began), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

func (l *lab) search(name string) result {
	r := result{cache: filepath.Join(l.scratch, name)}
	var cpu time.Duration
	r.took, cpu = l.run(r.cache, "tune", l.manifest)
	var all []record.Trial
	for stored := range (record.Tiers{{Dir: cache.NewDir(cache.DirConfig{Path: r.cache})}}).All(context.Background()) {
		if stored.Trials != nil {
			all = stored.Trials.List
		} else {
			r.Choice = stored.Choices[0]
		}
	}
	r.trials = slices.DeleteFunc(slices.Clone(all), func(t record.Trial) bool { return t.Status != record.Timed })
	fmt.Printf("%s on %s, %s search: %d of %d variants work; %.1f s, %.1f cores busy; %v for %s\n",
		l.manifest, r.Model, name, len(r.trials), len(all), r.took.Seconds(), ratio(cpu, r.took), r.Winner.Best(), r.Winner.Variant)
	return r
}

// ask times the whole command for a stored result, in turns with plain hits of the winner.
func (l *lab) ask(r result) {
	hit := []string{"compile", l.source(), "--backend", r.Backend, "--json", "-o", os.DevNull}
	for _, define := range r.Winner.Defines {
		hit = append(hit, "-D", define)
	}
	commands := [][]string{{"tune", l.manifest, "--json"}, hit, append(slices.Clone(hit), "--arch", r.Arch)}
	times := make([][]time.Duration, len(commands))
	for range 11 {
		for i, args := range commands {
			took, _ := l.run(r.cache, args...)
			times[i] = append(times[i], took)
		}
	}
	stored := measure.Median(times[0])
	fmt.Printf("a stored result: %v, %.2f of a plain hit, and %.2f of one that is told the architecture\n",
		stored, ratio(stored, measure.Median(times[1])), ratio(stored, measure.Median(times[2])))
}

func (l *lab) source() string {
	return filepath.Join(l.tuning.Space.Base.Dir, l.tuning.Space.Base.File)
}

type peerVariant struct {
	Defines     []string
	Grid, Block [3]int
	Launches    int
}

type peerArgument struct {
	Type, Value string
	Count       int
}

// compare has CuPy launch each variant as often as the first search did.
func (l *lab) compare(first, second result, sample int) {
	job := struct {
		Source, Kernel    string
		Arguments         []peerArgument
		Variants, Winners []peerVariant
	}{Source: string(must.Get(os.ReadFile(l.source()))), Kernel: first.Winner.Kernel}
	recipe := must.Get(l.tuning.Recipe())
	for i, value := range must.Get(l.tuning.Shape(first.Winner.Variant, false)).Values {
		job.Arguments = append(job.Arguments, peerArgument{recipe.Arguments[i].Type.Name, hex.EncodeToString(value), recipe.Arguments[i].Count})
	}
	describe := func(v record.Variant, runs int) peerVariant {
		s := must.Get(l.tuning.Shape(v, false))
		return peerVariant{v.Defines, [3]int{s.Grid.X, max(s.Grid.Y, 1), max(s.Grid.Z, 1)}, [3]int{s.Block.X, max(s.Block.Y, 1), max(s.Block.Z, 1)}, 1 + runs}
	}
	trials := slices.Clone(first.trials)
	rand.Shuffle(len(trials), func(i, j int) { trials[i], trials[j] = trials[j], trials[i] })
	if sample > 0 {
		trials = trials[:min(sample, len(trials))]
	}
	for _, t := range trials {
		job.Variants = append(job.Variants, describe(t.Variant, t.Runs))
	}
	job.Winners = []peerVariant{describe(first.Winner.Variant, 100), describe(second.Winner.Variant, 100)}

	cmd := exec.Command("python3", "-c", peerScript)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), "CUPY_CACHE_DIR="+filepath.Join(l.scratch, "cupy")), bytes.NewReader(must.Get(json.Marshal(job))), os.Stderr
	var answer struct {
		Took           time.Duration
		Times, Winners []time.Duration
	}
	must.Do(json.Unmarshal(must.Get(cmd.Output()), &answer))
	whole := answer.Took * time.Duration(len(first.trials)) / time.Duration(len(trials))
	fmt.Printf("CuPy: %.1f s for %d variants, so %.1f s for all: %.1f and %.1f times the searches\n",
		answer.Took.Seconds(), len(trials), whole.Seconds(), ratio(whole, first.took), ratio(whole, second.took))
	var agreement []float64
	for i, t := range trials {
		agreement = append(agreement, ratio(t.Time, answer.Times[i]))
	}
	slices.Sort(agreement)
	n := len(agreement)
	fmt.Printf("CuPy's times for the two winners: %v; kernelc's times over CuPy's: median %.3f, and eight in ten from %.3f to %.3f\n\n",
		answer.Winners, agreement[n/2], agreement[n/10], agreement[n*9/10])
}

// writeTimes writes a column for each define, and one of nanoseconds.
func writeTimes(path string, trials []record.Trial) {
	var header string
	var rows []string
	for _, t := range trials {
		var names, values string
		for _, define := range t.Defines {
			name, value := variant.Split(define)
			names, values = names+name+",", values+value+","
		}
		header, rows = names+"ns\n", append(rows, fmt.Sprintf("%s%d\n", values, t.Time))
	}
	slices.Sort(rows)
	must.Do(os.WriteFile(path, []byte(header+strings.Join(rows, "")), 0o644))
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }
