package mpi

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A launcher is what started this process. The zero value means that nothing did.
type launcher struct {
	name    string
	ranks   int    // in the job, or 0 if the launcher does not say
	family  ABI    // the kind of library that it most likely serves, if known
	strict  bool   // it serves no other kind
	slurm   bool   // it is srun
	release string // of an Open MPI launcher: "4" or "5"
	libDir  string // where it says its libraries are
	program string // its executable on this node, if it is among our ancestors
}

// detectLauncher reads the traces that launchers leave in the environment. An
// mpirun inside a Slurm allocation leaves both kinds, so srun comes after it.
func detectLauncher(getenv func(string) string) launcher {
	number := func(name string) int {
		n, _ := strconv.Atoi(getenv(name))
		return max(n, 0)
	}
	switch {
	case number("OMPI_COMM_WORLD_SIZE") > 0:
		l := launcher{name: "Open MPI", ranks: number("OMPI_COMM_WORLD_SIZE"), family: OpenMPI, strict: true, libDir: getenv("OMPI_LIBDIR_LOC")}
		l.release, _, _ = strings.Cut(getenv("OMPI_VERSION"), ".")
		if getenv("OMPI_MCA_orte_hnp_uri") != "" {
			l.release = "4"
		}
		l.name = strings.TrimSpace(l.name+" "+l.release) + " mpirun"
		return l
	case number("MPI_LOCALNRANKS") > 0:
		l := launcher{name: "MPICH mpiexec", ranks: number("PMI_SIZE"), family: MPICH, strict: true}
		if getenv("I_MPI_HYDRA_UUID") != "" {
			l.name = "Intel MPI mpiexec"
		}
		return l
	case number("SLURM_STEP_NUM_TASKS") > 0: // a batch script has SLURM_NTASKS, but is not a step
		l := launcher{name: "Slurm srun without PMI", ranks: number("SLURM_STEP_NUM_TASKS"), slurm: true}
		if getenv("SLURM_HET_SIZE") != "" {
			l.ranks = number("PMI_SIZE") // the step is only one part of the job
		}
		switch {
		case getenv("PMIX_RANK") != "":
			l.name, l.family = "Slurm srun with PMIx", OpenMPI
		case getenv("PMI_RANK") != "":
			l.name, l.family = "Slurm srun with PMI2", MPICH
		}
		return l
	case getenv("PMIX_RANK") != "":
		return launcher{name: "a PMIx launcher", family: OpenMPI}
	case number("PMI_SIZE") > 0:
		return launcher{name: "a PMI launcher", ranks: number("PMI_SIZE"), family: MPICH}
	}
	return launcher{}
}

// Launched reports whether mpirun, mpiexec, srun or their like started this process. It loads no library.
func Launched() bool { return detectLauncher(os.Getenv).name != "" }

func currentLauncher() launcher {
	l := detectLauncher(os.Getenv)
	if l.strict {
		l.program = launchingAncestor()
	}
	return l
}

func (l launcher) String() string {
	if l.program == "" {
		return l.name
	}
	return fmt.Sprintf("%s (%s)", l.name, l.program)
}

// objection says why lib cannot start under l, or returns "". It has to be
// asked before MPI_Init, in which some wrong pairs end the process.
func (l launcher) objection(lib *library) string {
	switch {
	case l.strict && lib.isOpenMPI() != (l.family == OpenMPI):
		return "they belong to different MPI implementations"
	case l.release != "" && strings.HasPrefix(lib.version, "Open MPI v") &&
		(l.release == "4") != (lib.version < "Open MPI v5"):
		return "Open MPI changed how it starts jobs in release 5"
	}
	return ""
}

// launchingAncestor returns the executable of the nearest ancestor that is part
// of an MPI launcher. Shells and profilers may stand in between.
func launchingAncestor() string {
	daemons := []string{"orterun", "orted", "prte", "prted", "prterun", "mpirun", "mpiexec", "hydra_pmi_proxy", "mpiexec.hydra"}
	for pid := os.Getppid(); pid > 0; pid = parentOf(pid) {
		exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		if err == nil && slices.Contains(daemons, filepath.Base(exe)) {
			return exe
		}
	}
	return ""
}

// parentOf returns the parent of a process, or 0.
func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nPPid:")
	field, _, _ := strings.Cut(rest, "\n")
	parent, _ := strconv.Atoi(strings.TrimSpace(field))
	return parent
}

// placeInLaunch returns the rank that the launcher gave this process, and the
// number of ranks or 0. It needs no MPI.
func placeInLaunch(getenv func(string) string) (rank, size int) {
	rank, _ = strconv.Atoi(cmp.Or(getenv("OMPI_COMM_WORLD_RANK"), getenv("PMI_RANK"), getenv("PMIX_RANK"), getenv("SLURM_PROCID")))
	return rank, detectLauncher(getenv).ranks
}

// ranksOnNode returns how many ranks the launcher put on this node, or 0 if it does not say.
func ranksOnNode(getenv func(string) string) int {
	ranks, _ := strconv.Atoi(cmp.Or(getenv("OMPI_COMM_WORLD_LOCAL_SIZE"), getenv("MPI_LOCALNRANKS")))
	return ranks
}
