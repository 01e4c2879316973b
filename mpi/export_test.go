package mpi

// WithChunk makes short data take the paths of data beyond 2 GiB.
func (cfg Config) WithChunk(size int) Config {
	cfg.chunk = size
	return cfg
}

// WithThreadSingle asks for MPI_THREAD_SINGLE, which is 0 in every ABI.
func (cfg Config) WithThreadSingle() Config {
	cfg.threadLevel = new(0)
	return cfg
}

// Transport names the messaging layer that Open MPI chose.
func (j *Job) Transport() string { return j.lib.openMPITransport() }
