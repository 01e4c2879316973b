// Kernelcd serves one kernel cache to every job of a site, over HTTP.
//
// See docs/kernelcd.md.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kernelc/kernelc/internal/app/limit"
	"github.com/kernelc/kernelc/internal/app/release"
	"github.com/kernelc/kernelc/internal/service/disk"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// version is set by the linker in a release.
var version string

// options are the command line.
type options struct {
	job             bool
	listen          string
	dir             string
	store           string
	refresh         time.Duration
	tokenFile       string
	tlsCert, tlsKey string
	insecure        bool
	maxSize         byteSize
	maxMemory       byteSize // maxSize, for a job without a disk
	maxBody         byteSize
	maxUploads      int
	headerTimeout   time.Duration
	leaseTTL        time.Duration
	logLevel        slog.Level
}

// A usageError is the fault of the command line or of a file that it names.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func main() {
	disk.RunIfWorker()
	os.Exit(run())
}

func run() int {
	started, status := false, 0
	err := newCommand(func(opts options, command []string) (err error) {
		started = true
		if !opts.job {
			return serve(opts)
		}
		status, err = runJob(opts, command)
		return err
	}).Execute()
	if err == nil {
		return status
	}
	fmt.Fprintln(os.Stderr, "kernelcd:", err)
	if _, usage := errors.AsType[usageError](err); (usage || !started) && !errors.Is(err, syscall.ENOSPC) {
		return exitUsage
	}
	return cmp.Or(status, exitFailure)
}

func newCommand(start func(opts options, command []string) error) *cobra.Command {
	opts := options{maxSize: 20 << 30, maxBody: 64 << 20}
	cmd := &cobra.Command{
		Use: "kernelcd --dir DIR [--store URL] [--listen HOST:PORT] [--token-file FILE] [--max-size SIZE]\n" +
			"  kernelcd --job [--listen HOST:PORT] [--dir DIR] -- COMMAND ARG...",
		Short: "Serve one kernel cache to every job of a site",
		Long: `Serve one kernel cache to every job of a site.

Jobs use it through KERNELC_REMOTE and KERNELC_REMOTE_TOKEN. The token file has
one token a line, read-write unless followed by "ro". SIGHUP reads the tokens and
the certificate again.

With --store, any number of servers share the records and leases in S3 or Redis,
and DIR holds copies. S3 takes its settings from the usual AWS_* variables.

With --job, serve one job for as long as its command runs, and exit with the
command's status. The ranks find the server by themselves. The cache is in
memory unless there is a --dir.`,
		Example: `  kernelcd --dir /var/tmp/kernelcd
  kernelcd --dir /var/cache/kernelcd --listen :7455 --tls-cert cert.pem --tls-key key.pem
  kernelcd --dir /var/cache/kernelcd --store s3://kernels/site
  kernelcd --job -- mpirun -n 64 kernelc run python app.py`,
		Version:               release.Version(version),
		Args:                  cobra.ArbitraryArgs,
		SilenceUsage:          true,
		SilenceErrors:         true,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, command []string) error {
			if opts.job {
				opts.defaultForJob(cmd.Flags())
			}
			if err := opts.check(command, cmd.Flags()); err != nil {
				return err
			}
			return start(opts, command)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.SetInterspersed(false)
	f.BoolVar(&opts.job, "job", false, "run COMMAND, and serve only its job")
	f.StringVar(&opts.dir, "dir", "", "keep the cache in `DIR`, on a local disk")
	f.StringVar(&opts.store, "store", "", "serve from the shared store at `URL`: s3://BUCKET/PREFIX, redis://HOST:PORT or rediss://HOST:PORT")
	f.DurationVar(&opts.refresh, "refresh", 10*time.Second, "with --store, how long a copy is served before it is compared with the store")
	f.StringVar(&opts.listen, "listen", "127.0.0.1:7455", "listen on `HOST:PORT`; with --job, a free port of every address unless this is given")
	f.StringVar(&opts.tokenFile, "token-file", "", "read tokens from `FILE`, which is made if missing (default DIR/tokens)")
	f.Var(&opts.maxSize, "max-size", "evict the least recently used entries beyond `SIZE`; 0 for no limit")
	f.StringVar(&opts.tlsCert, "tls-cert", "", "serve HTTPS with the PEM certificate chain in `FILE`")
	f.StringVar(&opts.tlsKey, "tls-key", "", "the certificate's private key, in `FILE`")
	f.BoolVar(&opts.insecure, "insecure", false, "allow plain HTTP beyond loopback")
	f.Var(&opts.maxBody, "max-body", "refuse records larger than `SIZE`")
	f.IntVar(&opts.maxUploads, "max-uploads", 16, "receive at most `N` uploads at once")
	f.DurationVar(&opts.headerTimeout, "header-timeout", 5*time.Second, "drop a client that takes longer to send its headers")
	f.DurationVar(&opts.leaseTTL, "lease-ttl", 10*time.Second, "how long a lease outlives the job that holds it")
	f.TextVar(&opts.logLevel, "log-level", slog.LevelInfo, "log from `LEVEL` up: debug, info, warn or error")
	return cmd
}

// defaultForJob gives the flags that were left out the values that suit --job.
func (o *options) defaultForJob(flags *pflag.FlagSet) {
	if !flags.Changed("listen") {
		o.listen = ":0"
	}
	if !flags.Changed("log-level") {
		o.logLevel = slog.LevelWarn
	}
	o.maxMemory = 2 << 30
	if flags.Changed("max-size") {
		o.maxMemory = o.maxSize
	}
}

func (o options) check(command []string, flags *pflag.FlagSet) error {
	for _, name := range []string{"token-file", "tls-cert", "tls-key", "insecure", "store", "refresh"} {
		if o.job && flags.Changed(name) {
			return fmt.Errorf("--%s does not go with --job, which has a token, a certificate and a cache of its own", name)
		}
	}
	switch {
	case o.job && len(command) == 0:
		return errors.New("--job needs a command, as in: kernelcd --job -- mpirun -n 64 kernelc run python app.py")
	case !o.job && len(command) > 0:
		return fmt.Errorf("unexpected argument %q; only --job takes a command", command[0])
	case !o.job && o.dir == "":
		return errors.New("name the cache's directory with --dir DIR")
	case (o.tlsCert == "") != (o.tlsKey == ""):
		return errors.New("give both --tls-cert and --tls-key")
	case o.maxBody <= 0 || o.maxUploads <= 0 || o.headerTimeout <= 0 || o.leaseTTL <= 0 || o.refresh <= 0:
		return errors.New("--max-body, --max-uploads, --header-timeout, --lease-ttl and --refresh must be above zero")
	}
	return nil
}

// A byteSize is a flag such as 5GiB or 500M.
type byteSize int64

func (s *byteSize) Set(text string) error {
	n, err := limit.ParseSize(text)
	*s = byteSize(n)
	return err
}

func (s *byteSize) String() string { return humanize.IBytes(uint64(*s)) }
func (*byteSize) Type() string     { return "size" }
