/* Leaks a block, and ends as GNU coreutils do. */
#include "../testing.h"

int main(void) {
    CHECK(malloc(1000));
    return fclose(stderr);
}
