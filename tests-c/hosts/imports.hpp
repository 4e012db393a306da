// Lets a scenario see or fail a Windows module's calls to kernel32.
#pragma once

#include "testing.h"

#ifdef _WIN32
inline void replace_import(void *module, const char *name, void *replacement) {
    auto *base = static_cast<char *>(module);
    auto *headers =
        reinterpret_cast<IMAGE_NT_HEADERS *>(base + static_cast<IMAGE_DOS_HEADER *>(module)->e_lfanew);
    IMAGE_DATA_DIRECTORY imports = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IAT];
    auto **entries = reinterpret_cast<void **>(base + imports.VirtualAddress);
    DWORD protection, replaced = 0;
    CHECK(VirtualProtect(entries, imports.Size, PAGE_READWRITE, &protection));
    void *real = reinterpret_cast<void *>(GetProcAddress(GetModuleHandleA("kernel32"), name));
    for (size_t index = 0; index < imports.Size / sizeof *entries; index++) {
        if (entries[index] == real) entries[index] = replacement, replaced++;
    }
    CHECK(replaced > 0);
}
#endif
