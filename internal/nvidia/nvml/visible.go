package nvml

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/internal/base/envlist"
)

var (
	errNoneVisible = errors.New("no GPU is visible")
	errAskCUDA     = errors.New("only CUDA can tell which GPUs are visible")
)

func (m *Machine) visibleArchs(env []string) ([]string, error) {
	if len(m.Lost) > 0 {
		return nil, errAskCUDA
	}
	// By default CUDA numbers the fastest GPU first, by a measure of its own,
	// and it passes over a GPU that has MIG instances.
	order := envlist.Get(env, "CUDA_DEVICE_ORDER")
	alike := !slices.ContainsFunc(m.GPUs, func(g GPU) bool { return g.Arch != m.GPUs[0].Arch })
	numbered := alike || order == "PCI_BUS_ID" && !slices.ContainsFunc(m.GPUs, func(g GPU) bool { return len(g.MIG) > 0 })

	list, set := envlist.Lookup(env, "CUDA_VISIBLE_DEVICES")
	names := strings.Split(list, ",")
	if !set {
		names = nil
		for i := range m.GPUs {
			names = append(names, strconv.Itoa(i))
		}
	}
	var archs []string
	for i, name := range names {
		gpu, byNumber := m.find(name)
		if gpu == nil { // CUDA ignores the list from its first bad name on
			break
		}
		if byNumber && !numbered || slices.Contains(names[:i], name) {
			return nil, errAskCUDA
		}
		archs = append(archs, gpu.Arch)
	}
	if len(archs) == 0 {
		return nil, errNoneVisible
	}
	return archs, nil
}

func (m *Machine) model(env []string) (name, arch string, err error) {
	if _, err := m.visibleArchs(env); err != nil {
		return "", "", err
	}
	if slices.ContainsFunc(m.GPUs, func(g GPU) bool { return g.Name != m.GPUs[0].Name || len(g.MIG) > 0 }) {
		return "", "", errAskCUDA
	}
	return m.GPUs[0].Name, m.GPUs[0].Arch, nil
}

// find returns the GPU that an ordinal, or a unique start of its or an instance's UUID, names.
func (m *Machine) find(name string) (gpu *GPU, byNumber bool) {
	name = strings.TrimSpace(name)
	if i, err := strconv.Atoi(name); err == nil && 0 <= i && i < len(m.GPUs) {
		return &m.GPUs[i], true
	}
	if !strings.HasPrefix(name, "GPU-") && !strings.HasPrefix(name, "MIG-") {
		return nil, false
	}
	named := func(uuid string) bool { return strings.HasPrefix(uuid, name) }
	for i, g := range m.GPUs {
		if named(g.UUID) || slices.ContainsFunc(g.MIG, named) {
			if gpu != nil {
				return nil, false
			}
			gpu = &m.GPUs[i]
		}
	}
	return gpu, false
}
