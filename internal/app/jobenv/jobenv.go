// Package jobenv has the variables by which kernelcd --job tells a job's ranks
// about its server:
//
//	KERNELC_JOB        https://HOST:PORT, once for each address of the server, separated by commas
//	KERNELC_JOB_TOKEN  its token
//	KERNELC_JOB_PIN    "sha256//" and the base64 of the SHA-256 of its public key
//
// These differ from the variables of a site's server, so that a job can use both.
package jobenv

import (
	"strings"

	"github.com/kernelc/kernelc/internal/base/envlist"
)

const (
	urlsVariable  = "KERNELC_JOB"
	tokenVariable = "KERNELC_JOB_TOKEN"
	pinVariable   = "KERNELC_JOB_PIN"
)

// Each variable is set under each of these prefixes. Open MPI passes only its own
// variables to other nodes, as does srun under --export=NONE. OMPI_MCA_ would not
// do: Open MPI puts those on the command lines of ssh and of its daemons.
var prefixes = [...]string{"", "OMPI_", "SLURM_"}

// A Server is what a rank must know of its job's server.
type Server struct {
	URLs       []string
	Token, Pin string
}

// Read returns the server that getenv names. It has no URLs if there is none.
func Read(getenv func(string) string) Server {
	for _, prefix := range prefixes {
		if urls := getenv(prefix + urlsVariable); urls != "" {
			return Server{strings.Split(urls, ","), getenv(prefix + tokenVariable), getenv(prefix + pinVariable)}
		}
	}
	return Server{}
}

// AddTo returns an environment that names s, and no other job's server.
func (s Server) AddTo(env []string) []string {
	env = Remove(env)
	for _, prefix := range prefixes {
		env = append(env, prefix+urlsVariable+"="+strings.Join(s.URLs, ","), prefix+tokenVariable+"="+s.Token, prefix+pinVariable+"="+s.Pin)
	}
	return env
}

// Remove returns an environment that names no job's server.
func Remove(env []string) []string {
	for _, prefix := range prefixes {
		env = envlist.Without(env, prefix+urlsVariable, prefix+tokenVariable, prefix+pinVariable)
	}
	return env
}
