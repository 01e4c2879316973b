package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// unbounded is what compiler.Config takes for no limit.
const unbounded = -1

func (v value) word() string { return strings.ToLower(strings.TrimSpace(v.text)) }

func (v value) isNot(what string) error { return fmt.Errorf("%q is not %s", v.text, what) }

func parseText(v value) (string, error) { return strings.TrimSpace(v.text), nil }

// parsePath expands ~, and in a file also $NAME, which no shell has seen there.
func parsePath(v value) (string, error) {
	path := strings.TrimSuffix(v.text, "\r") // From a job script saved on Windows.
	var unset error
	if v.dir != "" {
		path = os.Expand(path, func(name string) string {
			if name == "$" {
				return name
			}
			text := os.Getenv(name)
			if text == "" {
				unset = fmt.Errorf("$%s is not set; for a plain $, write $$", name)
			}
			return text
		})
	}
	if path == "" || unset != nil {
		return "", unset
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot expand ~: %w", err)
		}
		path = home + path[1:]
	}
	return absolute(v.dir, path)
}

// parseProgram leaves a bare name, such as libmpi.so.40, to be searched for.
func parseProgram(v value) (string, error) {
	if !strings.ContainsAny(v.text, "/$") {
		return parseText(v)
	}
	return parsePath(v)
}

// parseURL never quotes the URL, which may hold a password.
func parseURL(v value) (string, error) {
	text := strings.TrimSpace(v.text)
	if u, err := url.Parse(text); text != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return "", errors.New("the value is not a URL such as http://HOST:PORT")
	}
	return text, nil
}

func parseSize(v value) (int64, error) {
	return parseLimit(v, "a size such as 5GiB or 500M")
}

func parseCount(v value) (int64, error) {
	const what = "a number such as 200000"
	if strings.HasSuffix(v.word(), "b") {
		return 0, v.isNot(what)
	}
	return parseLimit(v, what)
}

func parseLimit(v value, what string) (int64, error) {
	word := strings.ReplaceAll(v.word(), "_", "")
	if word == "0" || word == "none" || word == "unlimited" {
		return unbounded, nil
	}
	// The library drops commas, which would turn 1,5G into 15G.
	if strings.Contains(word, ",") {
		return 0, fmt.Errorf("the comma in %q is ambiguous; leave it out, or write a decimal point", v.text)
	}
	if number, err := strconv.ParseFloat(word, 64); err == nil && number >= 1 && number < math.MaxInt64 {
		if _, decimals, _ := strings.Cut(word, "."); number != math.Trunc(number) || decimals == "000" {
			return 0, v.isNot(what) // 1.5, or 200.000 with a point for thousands.
		}
		return int64(number), nil
	}
	n, err := humanize.ParseBytes(word)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return 0, v.isNot(what)
	}
	return int64(n), nil
}

func parseDuration(v value) (time.Duration, error) {
	word := strings.ReplaceAll(v.word(), " ", "")
	if _, err := strconv.ParseFloat(word, 64); err == nil {
		word += "s"
	}
	d, err := time.ParseDuration(word)
	if err != nil || d < 0 {
		return 0, v.isNot("a time such as 30s or 2m")
	}
	return max(d, time.Nanosecond), nil // Zero would mean the default.
}

func parseBool(v value) (bool, error) {
	switch v.word() {
	case "1", "true", "yes", "y", "on":
		return true, nil
	case "0", "false", "no", "n", "off":
		return false, nil
	}
	return false, v.isNot("1 or 0")
}

func parseLevel(v value) (slog.Level, error) {
	switch v.word() {
	case "debug":
		return slog.LevelDebug, nil
	case "info":
		return slog.LevelInfo, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "error":
		return slog.LevelError, nil
	case "off":
		return math.MaxInt32, nil
	}
	return 0, v.isNot("one of debug, info, warn, error and off")
}

func parseGPUPath(v value) (string, error) {
	switch word := v.word(); word {
	case "auto":
		return "", nil
	case "ipc", "direct", "staged":
		return word, nil
	}
	return "", v.isNot("one of auto, ipc, direct and staged")
}
