/* Stands in for Microsoft's debug runtime, which is not distributed on its own: a header precedes each block. */
#include <stdint.h>
#include <windows.h>

#pragma comment(linker, "/export:_get_heap_handle /export:malloc /export:free")

intptr_t _get_heap_handle(void) { return (intptr_t)GetProcessHeap(); }
void *malloc(size_t size) { return (char *)HeapAlloc(GetProcessHeap(), 0, size + 48) + 48; }
void free(void *block) { HeapFree(GetProcessHeap(), 0, (char *)block - 48); }
