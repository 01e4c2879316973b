package job

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/mpitest"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

const slurmConfig = `ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=DIR/munge.socket
StateSaveLocation=DIR/state
SlurmdSpoolDir=DIR/spool
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd.pid
TmpFS=DIR
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES
`

// Slurm resolves no address while 127.0.0.1 is the only one, hence the second.
const slurmScript = `PATH=$PATH:/usr/sbin:/sbin
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mkdir state spool
munged --foreground --force --key-file=$PWD/munge.key --socket=$PWD/munge.socket --pid-file=$PWD/munge.pid --seed-file=$PWD/munge.seed &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D &
slurmd -D &
touch started
wait`

// A slurm is a one-node cluster in namespaces of its own, so that nothing else
// can reach it and all of it ends with the test.
type slurm struct {
	pid int
	env []string
}

func startSlurm(t *testing.T) slurm {
	t.Helper()
	if _, err := exec.LookPath("srun"); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
	}
	// The name is short because sockets live here.
	dir, err := os.MkdirTemp("", "slurm")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.WriteFile(filepath.Join(dir, "munge.key"), []byte(rand.Text()+rand.Text()), 0o600))
	conf := testenv.WriteFile(t, filepath.Join(dir, "slurm.conf"), strings.ReplaceAll(slurmConfig, "DIR", dir))
	s := slurm{env: append(os.Environ(), "SLURM_CONF="+conf)}

	var log strings.Builder
	cmd := exec.Command("unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", slurmScript)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, s.env, &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	s.pid = cmd.Process.Pid
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("Slurm's log:\n%s", &log)
		}
	})
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(dir, "started"))
		return err == nil && strings.HasPrefix(s.run(t, nil, "sinfo", "--noheader", "--format=%t").Stdout, "idle")
	}, 30*time.Second, 200*time.Millisecond, "the node does not come up")
	return s
}

// run runs one of Slurm's commands inside the cluster.
func (s slurm) run(t *testing.T, env []string, argv ...string) mpitest.Result {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--net", "--uts", "--target", strconv.Itoa(s.pid)}, argv...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = slices.Concat(s.env, env), &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(&stderr, err)
	}
	return mpitest.Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

func TestJobsRunUnderSrun(t *testing.T) {
	if !testenv.Long() {
		t.Skip("starts a Slurm cluster; run make campaign")
	}
	cluster := startSlurm(t)
	system := "/usr/lib/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu/"
	openmpi5, mpich5 := testenv.Prefix(t, "openmpi5")+"/lib/", testenv.Prefix(t, "mpich5")+"/lib/"

	srun := func(s *site, pmi, library string) outcome {
		require.NoError(s.t, os.Mkdir(s.path("out"), 0o755))
		s.setenv("KERNELC_MPI_LIB="+library, "UCX_TLS=self,sm", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader")
		return s.collect(cluster.run(s.t, s.env, "srun", "--ntasks=4", "--mpi="+pmi, "--chdir="+s.dir,
			"sh", "-c", "KERNELC_TEST_RANK=$SLURM_PROCID\n"+rankScript, s.path("out"),
			binary(s.t, "kernelc"), "compile", "--mpi", "--json", "scale.cu", "--arch", "sm_90"), 4)
	}
	for name, library := range map[string]string{
		"pmi2 by discovery": "", "pmi2 mpich4": system + "libmpich.so.12",
		"pmi2 mpich5": mpich5 + "libmpi.so.12", "pmi2 abi": mpich5 + "libmpi_abi.so.1",
		"pmix by discovery": "", "pmix openmpi4": system + "libmpi.so.40", "pmix openmpi5": openmpi5 + "libmpi.so.40",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, mpitest.Launcher{})
			var origins []string
			for _, k := range srun(s, strings.Fields(name)[0], library).succeeded().kernels() {
				assert.Equal(t, s.plainNVCC("sm_90"), k.SHA256)
				origins = append(origins, k.Origin)
			}
			assert.ElementsMatch(t, []string{"compiled", "peer", "peer", "peer"}, origins)
			assert.Len(t, s.compiles(), 1)
		})
	}
	// Each of these libraries would let every rank believe that it is alone.
	for pmi, library := range map[string]string{
		"pmi2": openmpi5 + "libmpi.so.40", "pmix": system + "libmpich.so.12", "none": mpich5 + "libmpi.so.12",
	} {
		t.Run(pmi+" with the wrong library", func(t *testing.T) {
			o := srun(newSite(t, mpitest.Launcher{}), pmi, library)
			assert.Equal(t, 3, o.ExitCode, o.Result)
			assert.Contains(t, o.Stderr, library)
			assert.Contains(t, o.Stderr, "Slurm srun")
		})
	}
}

func TestAProgramThatCallsNVRTCCompilesOnceInsideAndAroundSrun(t *testing.T) {
	if !testenv.Long() {
		t.Skip("starts a Slurm cluster; run make campaign")
	}
	cluster := startSlurm(t)
	client := makeOnce(t, testenv.Root(), "client", "gcc", "-pthread", "test/clients/testdata/client.c", "-o", "OUT", "-ldl")
	program := []string{client, "open", testenv.NVRTC(t), "source", "__global__ void k() {}", "-arch=sm_90", "compile"}
	run, srun := []string{binary(t, "kernelc"), "run"}, []string{"srun", "--ntasks=4"}
	for _, start := range [][]string{slices.Concat(srun, run), slices.Concat(run, srun)} {
		env := []string{"HOME=" + t.TempDir(), "KERNELC_CACHE_DIR=" + t.TempDir(), "KERNELC_LOG=info"}
		result := cluster.run(t, env, slices.Concat(start, program)...)
		require.Zero(t, result.ExitCode, result)
		assert.Equal(t, 4, strings.Count(result.Stderr, "kernelc: served"), result)
		assert.Equal(t, 1, strings.Count(result.Stderr, "origin=compiled"), result)
	}
}
