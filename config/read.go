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
	key string
	set func(value) error
}

func (s setting) apply(v value) error {
	if err := s.set(v); err != nil {
		return fmt.Errorf("%s: %w", v.place, err)
	}
	return nil
}

func (s *Settings) table() []setting {
	return []setting{
		{"cache_dir", into(&s.CacheDir, parsePath)},
		{"shared_dir", into(&s.SharedDir, parsePath)},
		{"remote", into(&s.Remote, parseURL)},
		{"remote_token", into(&s.RemoteToken, parseText)},
		{"max_size", into(&s.MaxSize, parseSize)},
		{"max_entries", into(&s.MaxEntries, parseCount)},
		{"nvcc", into(&s.NVCC, parseProgram)},
		{"nvrtc", into(&s.NVRTC, parseProgram)},
		{"mpi_lib", into(&s.MPILib, parseProgram)},
		{"gpu_path", into(&s.GPUPath, parseGPUPath)},
		{"lock_wait", into(&s.LockWait, parseLockWait)},
		{"timeout", into(&s.Timeout, parseDuration)},
		{"cache_only", into(&s.CacheOnly, parseBool)},
		{"record", into(&s.Record, parsePath)},
		{"log", into(&s.Log, parseLevel)},
	}
}

func into[T any](field *T, parse func(value) (T, error)) func(value) error {
	return func(v value) error {
		parsed, err := parse(v)
		if err == nil {
			*field = parsed
		}
		return err
	}
}
