// The transfers of ../main.go by a CUDA-aware MPI alone, timed the same way. It prints
// the nanoseconds for 64 MiB one way and in a ping-pong. This is C because Open MPI
// uses CUDA IPC only if the thread that calls MPI_Init has a context.
#include <cuda.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 64 << 20, ROUNDS = 31, TRANSFERS = 100 };

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

// In each round the first `senders` ranks send in turn.
static double median(void *buffer, int rank, int senders) {
  double times[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double start = MPI_Wtime();
    for (int i = 0; i < TRANSFERS; i++) {
      if (rank == i % senders) MPI_Send(buffer, SIZE, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
      else MPI_Recv(buffer, SIZE, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    times[round] = (MPI_Wtime() - start) / TRANSFERS;
  }
  qsort(times, ROUNDS, sizeof *times, compare);
  return times[ROUNDS / 2];
}

int main(int argc, char **argv) {
  CUcontext context;
  CUdeviceptr buffer;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuMemAlloc(&buffer, SIZE)) {
    fputs("no usable GPU\n", stderr);
    return 1;
  }
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  double one_way = median((void *)buffer, rank, 1), ping_pong = median((void *)buffer, rank, 2);
  if (rank == 0) printf("%.0f %.0f\n", one_way * 1e9, ping_pong * 1e9);
  return MPI_Finalize();
}
