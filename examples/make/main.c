/* Fits an exponential decay by gradient descent. The workspace is allocated once, so the loop allocates nothing. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "decay.h"

enum { N = 1000, STEPS = 5000 };

int main(void) {
    static double t[N], y[N];
    for (int n = 0; n < N; n++) {
        t[n] = 4.0 * n / N;
        y[n] = 2.5 * exp(-0.7 * t[n]);
    }

    void *work = malloc(decay_grad_workspace(N));
    double amplitude = 1, rate = 1, error, by_amplitude, by_rate;
    int status = DECAY_OK;
    for (int step = 0; step < STEPS && status == DECAY_OK; step++) {
        status = decay_grad(N, amplitude, rate, t, y, &error, &by_amplitude, &by_rate, work);
        if (status == DECAY_OK) {
            amplitude -= 0.2 * by_amplitude;
            rate -= 0.2 * by_rate;
        }
    }
    free(work);

    if (status == DECAY_OK) printf("amplitude %.4f, rate %.4f\n", amplitude, rate);
    else fprintf(stderr, "decay_grad returned %d\n", status);
    return status;
}
