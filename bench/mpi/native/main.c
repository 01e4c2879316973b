// The peer of bench/mpi: the same work with MPI's own blocking calls. Build it with mpicc.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SMALL = 32, LARGE = 64 << 20 };

int main(void) {
  const struct { const char *name; int times, large, delay; } works[] = {
      {"allgather of 32 bytes", 2000, 0, 0},
      {"send of 64 MiB", 20, 1, 0},
      {"the same, received 500 ms late", 2, 1, 500000},
  };
  int rank;
  char small[SMALL] = {0}, *large = memset(malloc(LARGE), 1, LARGE);
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int w = 0; w < 3; w++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    clock_t used = clock();
    for (int i = 0; i < works[w].times; i++) {
      if (!works[w].large) {
        MPI_Allgather(small, SMALL, MPI_BYTE, large, SMALL, MPI_BYTE, MPI_COMM_WORLD);
      } else if (rank == 0) {
        MPI_Send(large, LARGE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
      } else if (rank == 1) {
        usleep(works[w].delay);
        MPI_Recv(large, LARGE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
    }
    double elapsed = MPI_Wtime() - start;
    if (rank == 0)
      printf("%-31s %10.1f us  %3.0f%% of a core\n", works[w].name, elapsed * 1e6 / works[w].times,
             100.0 * (clock() - used) / CLOCKS_PER_SEC / elapsed);
  }
  return MPI_Finalize();
}
