// A program that replaces only the plain `new` and `delete` still has every other form call those.
#include "../redirect/calls.hpp"

extern int replaced_blocks;

int main() {
    for (int form = 0; form < OPERATOR_FORMS; form += 2) {
        int before = replaced_blocks;
        void *block = OWN.make(form, 100);
        CHECK(replaced_blocks == before + 1);
        OWN.destroy(form, block, 100);
        CHECK(replaced_blocks == before);
    }
}
