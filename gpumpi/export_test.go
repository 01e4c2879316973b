package gpumpi

// WithCUDAAware replaces what the MPI library says of itself. The stand-in
// driver cannot satisfy a real CUDA-aware library.
func (cfg Config) WithCUDAAware(aware bool) Config {
	cfg.cudaAware = &aware
	return cfg
}

// WithDirectChunk makes short messages take the path of those beyond 1 GiB.
func (cfg Config) WithDirectChunk(size int) Config {
	cfg.directChunk = size
	return cfg
}

// The limits that tests have to cross.
const (
	StagingChunk = stagingChunk
	LaneSize     = slots * stagingChunk
	Lanes        = lanes
	MaxMappings  = maxMappings
)
