package config

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/viper"

	"github.com/kernelc/kernelc/internal/app/jobenv"
	"github.com/kernelc/kernelc/internal/base/errs"
)

const envPrefix = "KERNELC_"

// Read returns the settings. Its error matches compiler.ErrInvalid and names
// each wrong one. The others are returned even then, so that a rank can still
// load MPI and tell its job what went wrong.
func Read() (Settings, error) {
	s := Settings{Log: slog.LevelWarn}
	job := jobenv.Read(os.Getenv)
	s.JobURLs, s.JobToken, s.JobPin = job.URLs, job.Token, job.Pin
	files, err := findFiles()
	faults := []error{err}

	v := viper.New()
	v.SetEnvPrefix(strings.TrimSuffix(envPrefix, "_"))
	v.AutomaticEnv()
	for _, path := range files {
		values, err := readFile(path)
		if err == nil {
			s.Files = append(s.Files, path)
			err = v.MergeConfigMap(values)
		}
		faults = append(faults, err)
	}

	for _, setting := range s.table() {
		var val value
		switch found := v.Get(setting.key).(type) {
		case value:
			val = found
		case string:
			val = value{text: found, place: envPrefix + strings.ToUpper(setting.key)}
		default:
			continue
		}
		faults = append(faults, setting.apply(val))
	}
	return s, errs.Invalid(errors.Join(faults...))
}

// value is a setting as typed.
type value struct {
	text string
	// place names the variable, or the file, line and key.
	place string
	// dir is what a relative path is relative to; "" is the working directory.
	dir string
}

// setting ties a key to the field of Settings that it fills.
type setting struct {
	key   string
	apply func(value) error
}

func (s *Settings) table() []setting {
	return []setting{
		bind("cache_dir", &s.CacheDir, parsePath),
		bind("shared_dir", &s.SharedDir, parsePath),
		bind("remote", &s.Remote, parseURL),
		bind("remote_token", &s.RemoteToken, parseText),
		bind("max_size", &s.MaxSize, parseSize),
		bind("max_entries", &s.MaxEntries, parseCount),
		bind("nvcc", &s.NVCC, parseProgram),
		bind("nvrtc", &s.NVRTC, parseProgram),
		bind("mpi_lib", &s.MPILib, parseProgram),
		bind("gpu_path", &s.GPUPath, parseGPUPath),
		bind("lock_wait", &s.LockWait, parseLockWait),
		bind("timeout", &s.Timeout, parseDuration),
		bind("cache_only", &s.CacheOnly, parseBool),
		bind("record", &s.Record, parsePath),
		bind("log", &s.Log, parseLevel),
	}
}

func bind[T any](key string, field *T, parse func(value) (T, error)) setting {
	return setting{key, func(v value) error {
		parsed, err := parse(v)
		if err != nil {
			return fmt.Errorf("%s: %w", v.place, err)
		}
		*field = parsed
		return nil
	}}
}
