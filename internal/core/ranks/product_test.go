package ranks

import (
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

var update = flag.Bool("update", false, "write the golden file of a new version")

func fullPlan() *plan.Plan {
	options, _ := cmdline.Parse([]string{"-O3"})
	return &plan.Plan{Options: options, ID: wire.Digest{1}, Backend: "nvcc", Label: "label", Untracked: "opaque", ReadOptions: true, Likeness: plan.Likeness{4, 5, 6}, Job: cuda.Job{
		Dir: "/dir", File: "src/k.cu", Name: "k.cu", Source: []byte("source"), SourcePath: "/kept/k.cu",
		Headers: map[string][]byte{"a.h": []byte("a"), "b.h": []byte("b")},
		Include: []string{"inc"}, SystemInclude: []string{"sys"}, Forced: []string{"pre.h"}, Defines: []string{"N=4", "M"},
		Options: []string{"-O3"}, Names: []string{"k<int>"}, Archs: []string{"sm_90"}, Format: cuda.Cubin,
	}}
}

func TestAPlanReachesItsLeaderWhole(t *testing.T) {
	p := fullPlan()
	var unset []string
	for _, v := range []reflect.Value{reflect.ValueOf(*p), reflect.ValueOf(p.Job)} {
		for i := range v.NumField() {
			if v.Field(i).IsZero() {
				unset = append(unset, v.Type().Field(i).Name)
			}
		}
	}
	assert.Equal(t, []string{"Call", "Units", "CPUs"}, unset, "a new field must travel too")
	call := &plan.Plan{Job: cuda.Job{Format: nvrtccall.Format, Options: nvrtccall.Words("/lib", []string{"-G"}), Source: []byte("source")}}
	call.Call = &nvrtccall.Options{Arch: "default", Portable: []string{"-G"}, Debug: true, Opaque: true}
	plans, err := plan.Decode(plan.Encode([]*plan.Plan{p, p, call}))
	require.NoError(t, err)
	assert.Equal(t, []*plan.Plan{p, p, call}, plans)
}

// A change here needs a new version in package collective.
func TestTasksAndProductsKeepTheirBytes(t *testing.T) {
	dumps := []string{hex.Dump(plan.Encode([]*plan.Plan{fullPlan()}))}
	for _, p := range []product{
		{rank: 1, took: 7, host: "node01", paths: wire.Digest{2}, found: store.Result{Entry: &entry.Entry{Data: []byte("entry"), NotStored: entry.Clock}, Origin: store.Compiled}},
		{rank: 2, err: &cuda.CompileError{Name: "k.cu", Log: "log", Command: "command", Hint: "hint"}},
		{rank: 3, err: errs.OfKind(&cuda.ToolchainError{Problem: "problem", Command: "command", Output: "output", Hint: "hint"}, errors.New("text"))},
		{rank: 4, err: errs.OfKind(errs.ErrNotCached, errors.New("text"))},
	} {
		dumps = append(dumps, hex.Dump(p.encode()))
	}
	const path = "testdata/v2-collective.hex"
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(dumps, "\n")), 0o644))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(stored), strings.Join(dumps, "\n"))
}

func TestAnErrorKeepsItsTextAndItsKind(t *testing.T) {
	refusal := diagnostic.Refusal("k.cu", "no such target", "choose another")
	broken := &cuda.ToolchainError{Problem: "problem", Command: "command", Output: "output", Hint: "hint", Err: errors.New("cause")}
	sent := func(err error) error { return decodeProduct((&product{err: err}).encode()).err }
	assert.Equal(t, refusal, sent(refusal))
	assert.Equal(t, broken, sent(broken))
	assert.ErrorAs(t, sent(fmt.Errorf("outer: %w", broken)), new(*cuda.ToolchainError))
	assert.EqualError(t, sent(fmt.Errorf("outer: %w", broken)), "outer: "+broken.Error())
	assert.ErrorIs(t, sent(fmt.Errorf("outer: %w", errs.ErrTimeout)), errs.ErrTimeout)
	assert.EqualError(t, sent(errors.New("plain")), "plain")
}

func FuzzTask(f *testing.F) {
	f.Add(plan.Encode([]*plan.Plan{fullPlan()}))
	f.Fuzz(func(t *testing.T, body []byte) {
		if plans, err := plan.Decode(body); err == nil {
			again, err := plan.Decode(plan.Encode(plans))
			require.NoError(t, err)
			assert.Equal(t, plans, again)
		}
	})
}

func FuzzProduct(f *testing.F) {
	e := &entry.Entry{Data: (&entry.Entry{Image: []byte("image")}).Encode()}
	for _, p := range []product{{found: store.Result{Entry: e, Origin: store.Local}}, {rank: 3, err: &cuda.CompileError{Log: "k.cu(1): error: x"}}, {err: errs.ErrClosed}} {
		f.Add(p.encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p := decodeProduct(data)
		assert.False(t, p.found.Entry != nil && p.err != nil)
		if p.err != nil {
			assert.Equal(t, p.failure().Err.Error(), decodeProduct(p.encode()).failure().Err.Error())
		}
	})
}
