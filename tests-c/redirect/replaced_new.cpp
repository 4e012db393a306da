// A program's own `new` and `delete`, whose blocks are not `malloc`'s. The other forms must call these.
#include <cstdlib>
#include <new>

int replaced_blocks;

void *operator new(std::size_t size) { return replaced_blocks++, static_cast<char *>(std::malloc(size + 16)) + 16; }

void operator delete(void *block) noexcept {
    if (block) replaced_blocks--, std::free(static_cast<char *>(block) - 16);
}
