// What the process costs, as the system sees it.
#pragma once

#include "testing.h"

constexpr long long KiB = 1024, MiB = KiB * KiB, GiB = KiB * MiB;

struct Usage {
    long long address_space = 0, resident = 0;
    // Private memory: resident on Linux, and committed on Windows.
    long long memory = 0;
};

#ifdef _WIN32
#include <psapi.h>

inline Usage usage() {
    Usage total;
    MEMORY_BASIC_INFORMATION range;
    for (char *at = nullptr; VirtualQuery(at, &range, sizeof range); at += range.RegionSize) {
        if (range.State != MEM_FREE) total.address_space += range.RegionSize;
        if (range.State == MEM_COMMIT && range.Type == MEM_PRIVATE) total.memory += range.RegionSize;
    }
    PROCESS_MEMORY_COUNTERS counters;
    CHECK(GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters));
    total.resident = counters.WorkingSetSize;
    return total;
}

inline long long peak_resident() {
    PROCESS_MEMORY_COUNTERS counters;
    CHECK(GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters));
    return counters.PeakWorkingSetSize;
}

// The next thread-local and fiber-local slots to be given out. They rise if any are leaked.
inline long next_thread_local_key() {
    DWORD thread = TlsAlloc(), fiber = FlsAlloc(nullptr);
    CHECK(TlsFree(thread) && FlsFree(fiber));
    return long(thread + fiber);
}
#else
#include <fcntl.h>
#include <unistd.h>

// It does not allocate, so it works when memory has run out.
inline Usage usage() {
    char text[128] = {};
    int file = open("/proc/self/statm", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    long long mapped, resident, of_files;
    CHECK(sscanf(text, "%lld %lld %lld", &mapped, &resident, &of_files) == 3);
    return {mapped * 4 * KiB, resident * 4 * KiB, (resident - of_files) * 4 * KiB};
}

// `getrusage` would count the peak of the program that started this one.
inline long long peak_resident() {
    FILE *status = fopen("/proc/self/status", "r");
    long long peak = 0;
    for (char line[256]; !peak && fgets(line, sizeof line, status);) sscanf(line, "VmHWM: %lld", &peak);
    CHECK(peak > 0 && fclose(status) == 0);
    return peak * KiB;
}

inline long next_thread_local_key() {
    pthread_key_t key;
    CHECK(pthread_key_create(&key, nullptr) == 0 && pthread_key_delete(key) == 0);
    return key;
}
#endif

// Prints a measurement, and fails if it is over its limit.
inline void check_at_most(const char *what, long long bytes, long long limit) {
    printf("%s: %lld KiB, of %lld allowed\n", what, bytes / KiB, limit / KiB);
    CHECK(bytes <= limit);
}
