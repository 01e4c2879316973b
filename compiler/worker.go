package compiler

import (
	"github.com/kernelc/kernelc/internal/core/toolchain/registry"
	"github.com/kernelc/kernelc/internal/core/toolchain/workers"
)

// OfferWorker lets kernelc start this program again as a worker, a process that
// only runs NVRTC and nvJitLink. Call it first in main, or in TestMain. In a worker
// it never returns, and otherwise it returns at once.
//
// With workers NVRTC uses every core, shares precompiled headers between runs, can
// be stopped, and cannot crash the program. Each worker initialises the program's
// packages, so do not call this if that has effects. A kernelc of the same version
// beside the program or on the PATH then serves instead. With neither, NVRTC runs
// in this process.
func OfferWorker() { workers.Offer(registry.Revive) }
