package doctor

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/nvidia/nvml"
	"github.com/kernelc/kernelc/mpi"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestDirectoriesAreJudgedByTheirUse(t *testing.T) {
	roomy := func(h cache.Health) cache.Health { h.Free = 1 << 40; return h }
	for name, c := range map[string]struct {
		shared      bool
		health      cache.Health
		mode, umask fs.FileMode
		status      Status
		phrase      string
	}{
		"read-only shared": {true, roomy(cache.Health{WriteErr: syscall.EROFS}), 0o775, 0o022, OK, "read-only"},
		"read-only node":   {false, roomy(cache.Health{WriteErr: syscall.EACCES}), 0o555, 0o022, Fault, "KERNELC_DIR"},
		"over quota":       {true, roomy(cache.Health{WriteErr: syscall.EDQUOT}), 0o700, 0o022, Fault, "quota"},
		"nearly full":      {false, cache.Health{Free: 1 << 20}, 0o700, 0o022, Warning, "nearly full"},
		"node on NFS":      {false, roomy(cache.Health{Network: true}), 0o700, 0o022, Warning, "local disk"},
		"shared on NFS":    {true, roomy(cache.Health{Network: true}), fs.ModeSetgid | 0o775, 0o002, OK, "locks work"},
		"open to all":      {false, roomy(cache.Health{}), fs.ModeSticky | 0o777, 0o022, Warning, "chmod o-w /d"},
		"no setgid":        {true, roomy(cache.Health{}), 0o770, 0o002, Warning, "chmod g+s /d"},
		"tight umask":      {true, roomy(cache.Health{}), fs.ModeSetgid | 0o770, 0o022, Warning, "umask 002"},
	} {
		t.Run(name, func(t *testing.T) {
			d := directory{name: "tier", path: "/d", setting: "KERNELC_DIR", shared: c.shared}
			expect(t, []Check{d.judge(c.health, c.mode, c.umask, false)}, "tier", c.status, c.phrase)
		})
	}
}

func TestANewerMinorToolkitRulesOutOnlyPTX(t *testing.T) {
	expect(t, checkVersions(driver{Version: 12020}, "12.9.86", ""), "versions", Warning, "cubins will run", "PTX")
	expect(t, checkVersions(driver{Version: 13000}, "13.0.88", "12.9.86"), "versions", OK)
}

func TestGPUsThatCUDACannotReachAreNotMistakenForNone(t *testing.T) {
	judge := func(d driver, m *nvml.Machine) []Check {
		return checkDriver(outcome{findings: findings{Driver: d}}, outcome{findings: findings{Machine: m}})
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	expect(t, judge(driver{Problem: "no libcuda"}, nil), "driver", Note, "--arch")
	expect(t, judge(driver{Problem: "no libcuda"}, fakeMachine()), "driver", Fault, "libcuda.so.1")
	expect(t, judge(driver{Version: 11080, Problem: "too old", Broken: true}, nil), "driver", Fault, "too old")
	expect(t, judge(driver{Version: 13000, Problem: "no GPU"}, fakeMachine()), "driver", Warning, "unset CUDA_VISIBLE_DEVICES")
	require.NoError(t, os.Unsetenv("CUDA_VISIBLE_DEVICES"))
	expect(t, judge(driver{Version: 13000, Problem: "no GPU"}, fakeMachine()), "driver", Fault, "/dev/nvidia")
	expect(t, checkGPUs(driver{}, outcome{findings: findings{Machine: &nvml.Machine{Lost: []string{"GPU 3: lost"}}}}), "gpus", Fault, "GPU 3")
}

func TestAnAbsentMPIMattersOnlyToAJob(t *testing.T) {
	absent := func() outcome {
		return outcome{findings: findings{Absent: true, Checks: []Check{Check{Name: "mpi"}.failure(errors.New("none; load one"))}}}
	}
	expect(t, checkMPI(t.Context(), Options{}, absent(), false), "mpi", Note, "remedy: load one")
	expect(t, checkMPI(t.Context(), Options{MPI: true}, absent(), false), "mpi", Fault)
}

func TestCUDASupportIsBlamedOnlyForWhatItDid(t *testing.T) {
	on := mpi.Info{CUDA: mpi.CUDASupport{BuiltIn: true, Enabled: true}}
	after := func(o outcome) []Check { return []Check{checkCUDASupport(on, true, func() outcome { return o })} }
	expect(t, after(outcome{err: errors.New("crash in Init")}), "mpi cuda", Warning, "could not be tried", "crash in Init")
	expect(t, after(outcome{findings: findings{MPI: &on, Failure: "wrong bytes"}}), "mpi cuda", Fault, "wrong bytes")
	withoutUCX := mpi.Info{CUDA: mpi.CUDASupport{BuiltIn: true, Remedy: "install a UCX"}}
	expect(t, after(outcome{findings: findings{MPI: &withoutUCX}}), "mpi cuda", Warning, "install a UCX")
	expect(t, []Check{checkCUDASupport(mpi.Info{}, true, nil)}, "mpi cuda", Note, "not built in")
}

func fakeMachine() *nvml.Machine {
	m := &nvml.Machine{Driver: "580.1", CUDA: 13000}
	for i := range 3 {
		m.GPUs = append(m.GPUs, nvml.GPU{Name: "H100", UUID: fmt.Sprint("GPU-", i), Arch: "sm_90", Memory: 80 << 30, NUMA: []int{i / 2}, Exclusive: i == 0})
	}
	m.Links = []nvml.Link{{From: 0, To: 1, Path: nvml.NVLink, Peer: true}, {From: 0, To: 2, Path: nvml.Socket}, {From: 1, To: 2, Path: nvml.Socket}}
	return m
}

// job returns what two ranks on each of some nodes say. The last node has its own troubles.
func job(nodes int) []rank {
	var ranks []rank
	for n := range nodes {
		leader := rank{Host: fmt.Sprint("node", n), Node: fmt.Sprint(2 * n), GPUs: []string{"GPU-0", "GPU-1", "GPU-2"}}
		toolkit := Check{Name: "nvcc", Status: OK, Summary: "13.0.88", Facts: map[string]string{"version": "13.0.88"}}
		if n == nodes-1 {
			leader.GPUs = leader.GPUs[:1]
			toolkit = Check{Name: "nvcc"}.failing(Fault, "it is broken\nits output", "mend it")
		}
		other := leader
		leader.Findings = append(checkGPUs(driver{Devices: make([]device, 3)}, outcome{findings: findings{Machine: fakeMachine()}}), toolkit)
		ranks = append(ranks, leader, other)
	}
	return ranks
}

func TestTheReportKeepsItsForms(t *testing.T) {
	r := compare(job(3))
	var text strings.Builder
	require.NoError(t, r.WriteText(&text))
	document, err := json.MarshalIndent(r, "", " ")
	require.NoError(t, err)
	for name, got := range map[string]string{"report.txt": text.String(), "report.json": string(document) + "\n"} {
		path := filepath.Join("testdata", name)
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
		}
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, string(want), got)
	}
}

func TestAThousandNodesFitOneScreen(t *testing.T) {
	r := compare(job(1000))
	var text strings.Builder
	require.NoError(t, r.WriteText(&text))
	assert.False(t, r.OK)
	assert.Less(t, strings.Count(text.String(), "\n"), 25)
	assert.Contains(t, text.String(), "nvcc version: 13.0.88 on node0, node1, node2 and 996 more; none on node999")
}

func TestWrongSettingsOnOneRankAreAFault(t *testing.T) {
	r := compare([]rank{{Facts: map[string]string{settingsFact: "valid"}}, {Facts: map[string]string{settingsFact: "bad size"}}})
	assert.False(t, r.OK)
	expect(t, r.Job.Checks, "differences", Fault, "bad size on rank 1")
}

func FuzzFindingsSurviveALibrarysNoise(f *testing.F) {
	f.Add("warning without a line feed")
	f.Add(marker + `{"Version":"torn`)
	f.Fuzz(func(t *testing.T, noise string) {
		var out strings.Builder
		out.WriteString(noise)
		e := exam{out: &out, findings: findings{Version: "13.0"}}
		e.finish()
		assert.Equal(t, e.findings, lastFindings(out.String()+marker+`{"Version":"cut sho`))
	})
}
