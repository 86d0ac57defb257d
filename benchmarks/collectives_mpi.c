// The Open MPI column of collectives.py. For each pair of arguments, a size in bytes and a number of
// calls, rank 0 prints the median microseconds of an all-reduce in place.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WARM_UP = 3 };

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int at = 1; at + 1 < argc; at += 2) {
        int bytes = atoi(argv[at]), calls = atoi(argv[at + 1]);
        float *data = malloc(bytes);
        double *seconds = malloc((WARM_UP + calls) * sizeof *seconds);
        if (!data || !seconds) MPI_Abort(MPI_COMM_WORLD, 1);
        memset(data, 0, bytes);
        for (int call = 0; call < WARM_UP + calls; call++) {
            double start = MPI_Wtime();
            MPI_Allreduce(MPI_IN_PLACE, data, bytes / 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
            seconds[call] = MPI_Wtime() - start;
        }
        qsort(seconds + WARM_UP, calls, sizeof *seconds, ascending);
        if (rank == 0) printf("%f\n", seconds[WARM_UP + calls / 2] * 1e6);
        free(seconds);
        free(data);
    }
    return MPI_Finalize();
}
