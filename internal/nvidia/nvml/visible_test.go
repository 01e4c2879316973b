package nvml

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/launch"
)

func TestVisibleDevicesAreHonouredOrLeftToCUDA(t *testing.T) {
	alike := &Machine{GPUs: []GPU{{UUID: "GPU-a1", Arch: "sm_90"}, {UUID: "GPU-a2", Arch: "sm_90"}}}
	mixed := &Machine{GPUs: []GPU{{UUID: "GPU-a1", Arch: "sm_75"}, {UUID: "GPU-a2", Arch: "sm_90"}, {UUID: "GPU-b", Arch: "sm_80"}}}
	mig := &Machine{GPUs: []GPU{{UUID: "GPU-a", Arch: "sm_75"}, {UUID: "GPU-b", Arch: "sm_80", MIG: []string{"MIG-c1", "MIG-c2"}}}}
	const byBus, visible = "CUDA_DEVICE_ORDER=PCI_BUS_ID ", "CUDA_VISIBLE_DEVICES="
	for _, c := range []struct {
		machine   *Machine
		env, want string
		err       error
	}{
		{alike, "", "sm_90 sm_90", nil},
		{alike, visible + "1", "sm_90", nil},
		{alike, visible, "", errNoneVisible},
		{alike, visible + "-1,0", "", errNoneVisible},
		{alike, visible + "0,0", "", errAskCUDA},
		{mixed, "", "", errAskCUDA},
		{mixed, visible + "0", "", errAskCUDA},
		{mixed, byBus, "sm_75 sm_90 sm_80", nil},
		{mixed, byBus + visible + "2,0,7,1", "sm_80 sm_75", nil},
		{mixed, visible + "GPU-b,GPU-a2", "sm_80 sm_90", nil},
		{mixed, visible + "GPU-a", "", errNoneVisible},
		{mig, visible + "MIG-c2", "sm_80", nil},
		{mig, byBus + visible + "0", "", errAskCUDA},
		{&Machine{}, "", "", errNoneVisible},
		{&Machine{GPUs: alike.GPUs, Lost: []string{"GPU 0"}}, "", "", errAskCUDA},
	} {
		archs, err := c.machine.visibleArchs(strings.Fields(c.env))
		assert.Equal(t, c.err, err, c.env)
		assert.Equal(t, c.want, strings.Join(archs, " "), c.env)
	}
}

func TestArchsAgreeWithTheDriver(t *testing.T) {
	driver, err := launch.Open()
	if err != nil {
		testenv.NoGPU(t, err)
	}
	defer driver.Close()
	archs, err := Archs(os.Environ())
	if errors.Is(err, errAskCUDA) || errors.Is(err, ErrUnavailable) {
		t.Skip(err)
	}
	require.NoError(t, err)
	require.Len(t, archs, len(driver.Devices()))
	for i, device := range driver.Devices() {
		assert.Equal(t, device.Arch, archs[i])
	}
}

func TestTheModelIsLeftToCUDAUnlessAllGPUsShareIt(t *testing.T) {
	h100, h200 := GPU{Name: "H100", Arch: "sm_90"}, GPU{Name: "H200", Arch: "sm_90"}
	name, arch, err := (&Machine{GPUs: []GPU{h200, h200}}).model(nil)
	require.NoError(t, err)
	assert.Equal(t, "H200 sm_90", name+" "+arch)
	for _, gpus := range [][]GPU{nil, {h100, h200}, {{Name: "H100", Arch: "sm_90", MIG: []string{"MIG-a"}}}} {
		_, _, err := (&Machine{GPUs: gpus}).model(nil)
		assert.Error(t, err, gpus)
	}
}
