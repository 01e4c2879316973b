package mpitest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// agentScript stands in for ssh: it runs the command on this machine, under the
// host's name and with that host's /tmp, in which the shared names reappear. The
// variables of kernelcd --job reach it only if the launcher passes them on.
const agentScript = `while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
unset $(env | grep -o '^[A-Z_]*KERNELC_JOB[A-Z_]*')
exec unshare --mount --uts sh -ec '
	host=$1 tmp=$2/$1 command=$3; shift 3
	echo "$host" >/proc/sys/kernel/hostname 2>/dev/null || hostname "$host"
	mount -t tmpfs tmpfs /dev/shm
	for name; do
		if [ -d "/tmp/$name" ]; then mkdir -p "$tmp/$name"; else : >>"$tmp/$name"; fi
		mount --bind "/tmp/$name" "$tmp/$name"
	done
	mount --rbind "$tmp" /tmp
	exec sh -c "$command"' agent "$host" %s "$*" %s`

// networkScript gives Open MPI the interface besides loopback that it insists
// on, in a network namespace that ends with the job.
const networkScript = `PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip link add mpi0 type veth peer name mpi1 || ip link add mpi0 type dummy || ip tuntap add mpi0 mode tun
ip address add 10.0.0.1/24 dev mpi0
ip link set mpi0 up
ip link set mpi1 up 2>/dev/null || true
`

// A sandbox is what this machine lets a test do.
type sandbox struct {
	unshare []string // one user namespace for all nodes, so that no real root is needed
	network bool     // a network namespace can be given an interface
}

var findSandbox = sync.OnceValue(func() (s sandbox) {
	for _, unshare := range [][]string{{"unshare", "--map-root-user"}, {"unshare"}} {
		works := func(args ...string) bool {
			return exec.Command("unshare", slices.Concat(unshare[1:], args)...).Run() == nil
		}
		if works("--mount", "--uts", "true") {
			return sandbox{unshare: unshare, network: works("--net", "sh", "-ec", networkScript)}
		}
	}
	return s
})

// NodeName returns the host name of a pretend node.
func NodeName(node int) string { return fmt.Sprintf("node%d", node) }

// NodeTemp returns the directory that a pretend node of this test has as /tmp.
func NodeTemp(t testing.TB, node int) string {
	t.Helper()
	dir := filepath.Join(filepath.Dir(SharedDir(t)), "nodes", NodeName(node))
	require.NoError(t, os.MkdirAll(dir, 0o755))
	return dir
}

// onNodes turns a launcher's command line into one that uses pretend nodes.
func (l Launcher) onNodes(t testing.TB, job Job, command, mentions []string) []string {
	t.Helper()
	box := findSandbox()
	if box.unshare == nil {
		testenv.Missing(t, "unshare with user namespaces")
	}
	require.Zero(t, job.Ranks%job.Nodes, "ranks must divide evenly among nodes")
	var hosts []string
	var temps string
	for node := range job.Nodes {
		hosts = append(hosts, fmt.Sprintf("%s:%d", NodeName(node), job.Ranks/job.Nodes))
		temps = filepath.Dir(NodeTemp(t, node))
	}
	workDir, _ := os.Getwd()
	shared := namesUnderTmp(slices.Concat(command, mentions, os.Environ(), []string{temps, workDir, testenv.Root()}))
	agent := testenv.WriteScript(t, filepath.Join(t.TempDir(), "agent"),
		fmt.Sprintf(agentScript, shellquote.Join(temps), shellquote.Join(shared...)))

	outer := box.unshare
	flags := []string{"-launcher", "rsh", "-launcher-exec", agent, "-localhost", "127.0.0.1", "-hosts"}
	if l.Name == "intelmpi" { // it ignores the counts in the list of hosts
		flags = slices.Insert(flags, 0, "-ppn", strconv.Itoa(job.Ranks/job.Nodes))
	}
	if l.Name == "mvapich" { // its UCX finds no route on loopback, and looks for other interfaces in /sys
		outer = slices.Concat(box.unshare, []string{"env", "MPIR_CVAR_CH4_NETMOD=ofi"})
		if box.network {
			script := "(" + networkScript + `); mount -t sysfs sysfs /sys; UCX_NET_DEVICES=mpi0 exec "$@"`
			outer = slices.Concat(box.unshare, []string{"--net", "--mount", "sh", "-ec", script, "network"})
		}
	}
	if l.IsOpenMPI() {
		if box.network {
			outer = slices.Concat(outer, []string{"--net", "sh", "-ec", "(" + networkScript + `); exec "$@"`, "network"})
		} else { // it then needs the machine to have such an interface
			outer = slices.Concat(outer, []string{"env", "OMPI_MCA_btl_tcp_if_include=lo"})
		}
		flags = []string{"--prtemca", "plm_ssh_agent", agent, "--prtemca", "plm_ssh_no_tree_spawn", "1", "--host"}
		if l.Name == "openmpi4" {
			outer = slices.Concat(outer, []string{"env", "-u", "PMIX_MCA_gds"}) // some images say hash, with which it hangs
			flags = []string{"--mca", "plm", "rsh", "--mca", "plm_rsh_agent", agent, "--mca", "plm_rsh_no_tree_spawn", "1", "--host"}
		}
	}
	return slices.Concat(outer, job.Around, command[:1], flags, []string{strings.Join(hosts, ",")}, command[1:])
}

// namesUnderTmp returns the existing entries of /tmp that the texts mention.
func namesUnderTmp(texts []string) []string {
	var names []string
	for _, match := range regexp.MustCompile(`/tmp/([^/\s:'",]+)`).FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		if _, err := os.Stat(match[0]); err == nil {
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
