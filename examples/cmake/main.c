/* Lets a chain settle under the generated forces, and prints how low its middle hangs: -weight (N+1)^2 / 8. */
#include <stdio.h>

#include "chain.h"

enum { N = 39, STEPS = 2000 };

int main(void) {
    double height[N] = {0}, velocity[N] = {0}, gradient[N], energy;
    for (int step = 0; step < STEPS; step++) {
        const int status = chain_grad(N, height, 0.01, &energy, gradient, NULL);
        if (status != CHAIN_OK) {
            fprintf(stderr, "chain_grad returned %d\n", status);
            return status;
        }
        for (int i = 0; i < N; i++) {
            velocity[i] = 0.9 * velocity[i] - 0.5 * gradient[i];
            height[i] += velocity[i];
        }
    }
    printf("lowest point %.4f\n", height[N / 2]);
    return 0;
}
