package cuda

import (
	"fmt"
	"strconv"
	"strings"
)

// ParseArch turns an architecture as people write it (sm_90, SM_90, sm90, 90,
// 9.0, compute_90, sm_90a, 10.0f) into the form sm_90. Whether a toolchain
// supports it is for that toolchain to say.
func ParseArch(text string) (string, error) {
	digits := strings.ToLower(strings.TrimSpace(text))
	for _, prefix := range []string{"sm_", "sm", "compute_"} {
		if rest, ok := strings.CutPrefix(digits, prefix); ok {
			digits = rest
			break
		}
	}
	suffix := ""
	if strings.HasSuffix(digits, "a") || strings.HasSuffix(digits, "f") {
		digits, suffix = digits[:len(digits)-1], digits[len(digits)-1:]
	}
	if major, minor, ok := strings.Cut(digits, "."); ok && len(minor) == 1 {
		digits = major + minor
	}
	if n, err := strconv.Atoi(digits); err != nil || n < 10 || n > 999 || strconv.Itoa(n) != digits {
		return "", fmt.Errorf("%q is not a GPU architecture; write it as sm_90, 90, 9.0 or sm_90a", text)
	}
	return "sm_" + digits + suffix, nil
}
